#include "driver/devices.h"

#include <cstdlib>

namespace standin {
namespace {

thread_local std::vector<Context *> context_stack;

Context &retained(CUcontext handle) {
  for (Context &context : contexts()) {
    if (handle_of(context) != handle) continue;
    if (context.retains == 0) fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was released");
    return context;
  }
  fail(CUDA_ERROR_INVALID_CONTEXT, "no such context");
}

int attribute_of(const Context &context, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return context.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return context.capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return number_setting("multiprocessors");
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return kDefaultSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return context.most_shared_bytes();
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return number_setting("pools");
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY: return 1;
    default: fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks attribute ", int{attribute});
  }
}

}  // namespace

size_t Context::most_shared_bytes() const {
  if (capability < 80) return 64 << 10;
  if (capability == 80 || capability == 87) return 163 << 10;
  return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
}

std::deque<Context> &contexts() { return global<std::deque<Context>>(); }

Context &context_of(CUdevice device) {
  if (device < 0 || device >= std::ssize(contexts())) {
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no device ", device);
  }
  return contexts()[device];
}

Context &current_context() {
  if (context_stack.empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  Context &context = retained(handle_of(*context_stack.back()));
  context.check();
  return context;
}

}  // namespace standin

using namespace standin;

CUresult cuInit(unsigned flags) {
  return early_entry(__func__, [&] {
    if (flags) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (!contexts().empty()) return;
    std::string list = setting("devices");
    for (char *next = list.data(); *next; next += *next == ',') {
      const int capability = std::strtol(next, &next, 10);
      if (capability <= 0) fail(CUDA_ERROR_INVALID_VALUE, "bad list of devices: ", list);
      contexts().push_back({static_cast<int>(contexts().size()), capability});
    }
    if (contexts().empty()) fail(CUDA_ERROR_NO_DEVICE, "the list of devices is empty");
    mark_initialized();
  });
}

CUresult cuDriverGetVersion(int *version) {
  return early_entry(__func__, [&] { *version = number_setting("version"); });
}

CUresult cuDeviceGetCount(int *count) {
  return entry(__func__, [&] { *count = contexts().size(); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return entry(__func__, [&] { *device = context_of(ordinal).device; });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  return entry(__func__,
               [&] { std::snprintf(name, size, "Stand-in sm_%d", context_of(device).capability); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return entry(__func__, [&] { *value = attribute_of(context_of(device), attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return entry(__func__, [&] {
    ++context_of(device).retains;
    *context = handle_of(context_of(device));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry(__func__, [&] { --retained(handle_of(context_of(device))).retains; });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return entry(__func__, [&] { context_stack.push_back(&retained(context)); });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return entry(__func__, [&] {
    if (context_stack.empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (context) *context = handle_of(*context_stack.back());
    context_stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return entry(__func__, [&] {
    Context *const next = context ? &retained(context) : nullptr;
    if (!context_stack.empty()) context_stack.pop_back();
    if (next) context_stack.push_back(next);
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return entry(__func__, [&] {
    *context = context_stack.empty() ? nullptr : handle_of(*context_stack.back());
  });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return entry(__func__, [&] { *device = current_context().device; });
}
