// Exchange through DLPack.
#pragma once

#include "tensor/tensor.h"

namespace tw {

DLManagedTensorVersioned *to_dlpack(const Tensor &tensor);
DLManagedTensor *to_dlpack_unversioned(const Tensor &tensor);

// These functions take ownership of `managed` at once, and so delete it if they throw.
Tensor from_dlpack(DLManagedTensorVersioned *managed);
Tensor from_dlpack(DLManagedTensor *managed);

}  // namespace tw
