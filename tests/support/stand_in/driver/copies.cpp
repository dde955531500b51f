// Copies and fills.
#include <algorithm>
#include <cstring>

#include "driver/memory.h"

namespace standin {
namespace {

uint64_t address_of(const void *pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Checks a range now, and returns a function that finds its bytes when the stream gets there.
std::function<std::byte *()> later(uint64_t address, size_t size, const Stream &stream) {
  const Allocation *const found = allocation_at(address);
  if (!found || found->is_released || !found->contains(address, size)) {
    fail(CUDA_ERROR_INVALID_VALUE, "no allocation holds ", size, " bytes at ", hex(address));
  }
  // Copies may cross devices.
  const Context *const owner = found->context ? found->context : &stream.context;
  return [=] { return DeviceView(*owner)(address, size); };
}

bool is_pinned(const void *pointer) {
  const Allocation *const found = allocation_at(address_of(pointer));
  if (found && found->context) fail(CUDA_ERROR_INVALID_VALUE, "a device address is not the host's");
  return found;
}

void copy_within(uint64_t target, uint64_t source, size_t size, Stream &stream) {
  if (size == 0) return;
  stream.enqueue([to = later(target, size, stream), from = later(source, size, stream), size] {
    std::memmove(to(), from(), size);
  });
}

// Pageable memory is read before the call returns, and pinned memory when the copy runs.
void upload(uint64_t target, const void *source, size_t size, Stream &stream) {
  if (size == 0 || is_pinned(source)) return copy_within(target, address_of(source), size, stream);
  const auto *const bytes = static_cast<const std::byte *>(source);
  stream.enqueue([to = later(target, size, stream), staged = std::vector(bytes, bytes + size)] {
    std::copy(staged.begin(), staged.end(), to());
  });
}

// A copy to pageable memory makes the host wait.
void download(void *target, uint64_t source, size_t size, Stream &stream, bool must_wait) {
  if (size == 0) return;
  must_wait |= !is_pinned(target);
  stream.enqueue([=, from = later(source, size, stream)] { std::memcpy(target, from(), size); });
  if (must_wait) synchronize(stream);
}

void fill(uint64_t target, unsigned char value, size_t size, Stream &stream) {
  if (size == 0) return;
  stream.enqueue([=, to = later(target, size, stream)] { std::memset(to(), value, size); });
}

}  // namespace
}  // namespace standin

using namespace standin;

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size) {
  return entry(__func__, [&] {
    const auto stream = stream_of(nullptr);
    upload(target, source, size, *stream);
    synchronize(*stream);
  });
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
  return entry(__func__, [&] { download(target, source, size, *stream_of(nullptr), true); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
  return entry(__func__, [&] { upload(target, source, size, *stream_of(stream)); });
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
  return entry(__func__, [&] { download(target, source, size, *stream_of(stream), false); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return entry(__func__, [&] { copy_within(target, source, size, *stream_of(stream)); });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t size, CUstream stream) {
  return entry(__func__, [&] { fill(target, value, size, *stream_of(stream)); });
}
