// torch's quantized tensors, read as float32.
#pragma once

#include <string_view>

#include "checkpoint/document/document.h"

namespace tw {

struct QuantizedType {
  const char *storage_class, *name;
  tw_dtype stored;
  int per_element;  // how many numbers share one stored element
};

// Finds a type by the name of its storage class or of its dtype. Returns null if there is none.
const QuantizedType *quantized_type(std::string_view name);

// `quantizer` is (scheme, scale, zero point) or (scheme, scales, zero points, axis), already
// resolved.
Leaf dequantized(const Leaf &storage, int64_t offset, const Dims &shape, const Dims &strides,
                 Values quantizer, Document &document);

}  // namespace tw
