// Tensors that read as float32, and keep the codes that their values come from.
#pragma once

#include "core/quantized.h"
#include "tensor/tensor.h"

namespace tw {

// Returns a storage with the values of `matrix` as float32 in C order. A read decodes only the rows
// that it needs. The caller has checked that so many values can be addressed.
std::shared_ptr<Storage> storage_of(Quantized matrix);

// Returns the codes of `tensor`, with its last dimension as their columns, if `tensor` is whole
// rows of such a storage in C order. Otherwise, or if its values have been changed, returns null.
Quantized codes_of(const Tensor &tensor);

}  // namespace tw
