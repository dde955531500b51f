// The definition of tw_tensor: a reference-counted Tensor.
#pragma once

#include <atomic>
#include <memory>

#include "tensor/tensor.h"

struct tw_tensor {
  const tw::Tensor tensor;
  std::atomic<int64_t> references = 1;
};

namespace tw {

struct ReleaseTensor {
  void operator()(tw_tensor *handle) const {
    if (--handle->references == 0) delete handle;
  }
};

using Handle = std::unique_ptr<tw_tensor, ReleaseTensor>;

}  // namespace tw
