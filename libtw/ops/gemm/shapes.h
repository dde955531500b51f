// The rules for the dtypes and shapes of products and layers, which hold on every device. Nothing
// here reads an operand's elements, or looks at where they are.
#pragma once

#include <optional>

#include "core/view.h"

namespace tw::gemm {

namespace quantized {
class Weight;
}

// The greatest K at which every sum of products of int8 fits in int32.
inline constexpr int64_t kMaxIntegerDepth = INT32_MAX / (128 * 128);

// The dtype in which elements of `dtype` are accumulated, or TW_DTYPE_UNKNOWN if no product takes
// or gives that dtype. The epilogue and the bias are in the sum dtype of the result.
constexpr tw_dtype sum_dtype(tw_dtype dtype) {
  switch (dtype) {
    case TW_FLOAT64: return TW_FLOAT64;
    case TW_FLOAT32:
    case TW_FLOAT16:
    case TW_BFLOAT16: return TW_FLOAT32;
    case TW_INT8:
    case TW_INT32: return TW_INT32;
    default: return TW_DTYPE_UNKNOWN;
  }
}

constexpr bool sums_in_float32(tw_dtype dtype) { return sum_dtype(dtype) == TW_FLOAT32; }

// The operands of C = activation(alpha * A @ B + beta * C + bias).
struct Operands {
  View a, b, c;
  std::optional<View> bias;
  double alpha = 1, beta = 0;
  // These two describe the weights of a layer on the CPU. Packed weights have no strides.
  bool b_is_packed = false;
  const quantized::Weight *quantized_b = nullptr;
};

// The indices of a gather and a scatter, as the caller gave them.
struct IndexViews {
  std::optional<View> gather, scatter;

  explicit operator bool() const { return gather || scatter; }
  // How many rows the product of `a` has. Throws unless `a` is a matrix and the indices fit it.
  int64_t product_rows(const View &a) const;
};

// The dtype and the shape of A @ B, by NumPy's rules. With a scatter, they describe the rows that
// are added to C. Throws if the operands can't be multiplied.
View result_of(const View &a, const View &b, const IndexViews &indices = {});

// Throws unless the operands fit together, and broadcasts the bias to the product's shape.
void fit_together(Operands &operands, const IndexViews &indices, tw_activation activation);

// Turns a vector operand into a matrix of one column or one row, and gives C that dimension too.
void widen_vectors(Operands &operands);

// Throws unless a layer can have this weight and bias, and can quantize the weight if asked to.
void check_parameters(const View &weight, const std::optional<View> &bias, tw_dtype quantize);

// As result_of(), for a layer with this weight.
View layer_result_of(const View &weight, const View &x, const IndexViews &indices);

// Throws unless a layer with this weight can turn `x` into `y`. Vectors become matrices of one row.
void fit_to_layer(const View &weight, View &x, View &y, const IndexViews &indices);

void insert_unit_dim(View &view, int position);

}  // namespace tw::gemm
