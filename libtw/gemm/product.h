// A batch of matrix products in the form that the driver takes.
#pragma once

#include "core/dims.h"
#include "tw.h"

namespace tw::gemm {

// One operand. All strides are in elements.
template <class T>
struct Matrices {
  T *data = nullptr;
  int64_t row_stride = 0, column_stride = 0;
  Dims batch_strides{};
};

// C (m x n) = activation(alpha * A (m x k) @ B (k x n) + beta * C + bias), for each index of
// `batch`. The rows of C and of the bias are adjacent elements, C overlaps no operand, and it isn't
// empty.
template <class T>
struct Product {
  int64_t m, n, k;
  Dims batch;
  Matrices<const T> a, b, bias;
  Matrices<T> c;
  bool b_is_packed;  // by pack_panels(), so that it has no strides
  T alpha, beta;
  tw_activation activation;
};

}  // namespace tw::gemm
