#include "backend/cuda/function.h"

#include "core/text.h"

namespace tw::cuda {

Function::Function(const Device &device, const void *image, std::string name, int threads,
                   int shared_bytes)
    : device_(device), name_(std::move(name)), threads_(threads), shared_bytes_(shared_bytes) {
  constexpr int kMaxThreads = 1024;
  const std::string action = concat("load the kernel ", quote(name_), " on ", name_of(device.id()));
  if (threads < 1 || threads > kMaxThreads || shared_bytes < 0) {
    fail(TW_ERR_ARGUMENT, "can't ", action, ": a block can't have ", threads, " threads and ",
         shared_bytes, " bytes of shared memory");
  }
  if (shared_bytes > device.properties.max_shared_bytes) {
    fail(TW_ERR_UNSUPPORTED, "can't ", action, ": it needs ", shared_bytes,
         " bytes of shared memory, and the GPU has ", device.properties.max_shared_bytes);
  }
  const Queue queue(device, 0);
  const Driver &api = device.api;
  CUmod_st *module = nullptr;
  check(api.load_module(&module, image), action);
  Result result = api.find_function(&handle_, module, name_.c_str());
  if (result == kSuccess) {
    result = api.set_function_attribute(handle_, kMaxDynamicSharedBytes, shared_bytes);
  }
  if (result != kSuccess) {
    api.unload_module(module);
    fail_with(result, action);
  }
  // A cubin and a fat binary each have a NUL in their first 16 bytes, which ends `text`.
  const std::string_view text = static_cast<const char *>(image);
  if (text.find(".version") != text.npos) ptx_ = std::make_shared<const std::string>(text);
}

void Function::launch(const Queue &queue, Grid grid, void *const *arguments) const {
  if (std::min({grid.x, grid.y, grid.z}) < 0 || grid.x > Grid::kMaxX ||
      std::max(grid.y, grid.z) > Grid::kMaxYZ) {
    fail(TW_ERR_SHAPE, "can't launch the kernel ", quote(name_), " on the grid ",
         Dims{grid.x, grid.y, grid.z}, ": the largest is ",
         Dims{Grid::kMaxX, Grid::kMaxYZ, Grid::kMaxYZ});
  }
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  const Result result =
      queue.api().launch(handle_, static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
                         static_cast<unsigned>(grid.z), threads_, 1, 1, shared_bytes_,
                         queue.handle(), const_cast<void **>(arguments), nullptr);
  if (result != kSuccess) fail_with(result, concat("launch the kernel ", quote(name_)));
}

}  // namespace tw::cuda
