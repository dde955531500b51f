// A batch of matrix products in the form that the driver takes.
#pragma once

#include <limits>

#include "core/dims.h"
#include "ops/gemm/cpu/indices.h"
#include "tw.h"

namespace tw::gemm {

// One operand, aligned to its elements. All strides are in bytes.
struct Matrices {
  std::byte *data = nullptr;
  tw_dtype dtype = TW_DTYPE_UNKNOWN;
  int64_t item_size = 0;
  int64_t row_stride = 0, column_stride = 0;
  Dims batch_strides{};
};

struct Patches;

// The start of matrix number `index`, counted in C order over `batch`.
inline std::byte *batch_start(const Matrices &operand, const Dims &batch, int64_t index) {
  int64_t offset = 0;
  for (int dim = batch.size() - 1; dim >= 0; index /= batch[dim--]) {
    offset += index % batch[dim] * operand.batch_strides[dim];
  }
  return operand.data + offset;
}

// C (m x n) = clamp(activation(alpha * A (m x k) @ B (k x n) + beta * C + bias + residual), low,
// high), for each index of `batch`. With `scatter`, the right-hand side is added to C instead.
//
// The rows of C, the bias and the residual are contiguous, and so are those of A unless
// can_transpose(). C isn't empty, and overlaps no operand, except that the residual may be C
// itself. The bias and the residual are in C's sum_dtype(), and are absent if their `data` is null.
// C may be narrower than its sum_dtype() only if it isn't read.
struct Product {
  int64_t m, n, k;
  Dims batch;
  Matrices a, b, bias, c;
  double alpha, beta;
  tw_activation activation;
  Indices gather, scatter;
  bool b_is_packed;                      // if so, B came from pack_panels() and has no strides
  const quantized::Weight *quantized_b;  // if set, `b` has no data
  Matrices residual{};
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  // If this is set, `a` points at images in B's dtype, and the rows of A are their patches.
  const Patches *patches = nullptr;
};

// Whether the driver takes an A of any strides.
inline bool can_transpose(tw_dtype a, tw_dtype b, bool has_indices) {
  return a == b && (a == TW_FLOAT32 || a == TW_FLOAT64) && !has_indices;
}

}  // namespace tw::gemm
