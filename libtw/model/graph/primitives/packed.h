// Weights that a back end keeps only in the form that its products read.
#pragma once

#include "core/quantized.h"
#include "model/graph/graph.h"
#include "tensor/tensor.h"

namespace tw::model {

// The result is the input, a constant matrix (n, k) or a stack of them, in float32 or 16 bits. A
// MatMul by its transpose and a Gather of its rows read one shared copy. No pass computes a new
// weight from it, since that would undo the sharing or the codes.
struct Packed {
  static constexpr char kName[] = "packed";
  // From 4 to 8 if the copy is rounded to codes of so many bits. If it is 0, the copy has the
  // input's stored codes, or else its floats.
  int bits;

  Type infer(Operands &operands) const;
  bool operator==(const Packed &) const = default;
};

inline bool is_float32_or_half(tw_dtype dtype) {
  return dtype == TW_FLOAT32 || dtype == TW_BFLOAT16 || dtype == TW_FLOAT16;
}

// If `b` is the transpose of some matrices, returns those. Otherwise returns an absent Value.
Value transposed_from(Value b);

// If the rows of `x` are rows of stored weights, returns views of those weights that have the same
// rows in C order. Otherwise returns none. It reads nothing, and it looks through casts between
// float32 and 16 bits, so the views may have other dtypes and more precision than `x`.
std::vector<Tensor> stored_rows(Value x);

// Returns the codes of all stored_rows(), or null unless they have codes in one coding.
Quantized stored_codes(Value x);

}  // namespace tw::model
