// A kernel that is loaded on a GPU.
#pragma once

#include <string>

#include "backend/cuda/device.h"

namespace tw::cuda {

struct Grid {
  static constexpr int64_t kMaxX = INT32_MAX, kMaxYZ = 65535;

  int64_t x = 1, y = 1, z = 1;
};

// Immutable, and so thread-safe. Its code stays loaded until the process ends, since a stream or a
// graph may still hold a launch of it.
class Function {
 public:
  // `image` is a fat binary, a cubin, or PTX that ends in NUL.
  Function(const Device &device, const void *image, std::string name, int threads,
           int shared_bytes);

  const Device &device() const { return device_; }
  const std::string &name() const { return name_; }

  // `arguments` points to each of the kernel's arguments. An empty grid launches nothing.
  void launch(const Queue &queue, Grid grid, void *const *arguments) const;

 private:
  const Device &device_;
  const std::string name_;
  const int threads_, shared_bytes_;
  CUfunc_st *handle_ = nullptr;
};

}  // namespace tw::cuda
