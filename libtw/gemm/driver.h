// The one blocking driver, for every instruction set.
#pragma once

#include "core/arithmetic.h"
#include "gemm/kernel.h"
#include "gemm/product.h"

namespace tw::gemm {

// Lays a matrix out as panels of kernel.tile_columns, one after another, each in C order. That
// takes packed_size() elements, and `packed` should start on a cache line.
template <class T>
void pack_panels(const Kernel<T> &kernel, const T *source, int64_t row_stride,
                 int64_t column_stride, int64_t rows, int64_t columns, T *packed);

template <class T>
int64_t packed_size(const Kernel<T> &kernel, int64_t rows, int64_t columns) {
  return rows * round_up(columns, kernel.lanes);
}

template <class T>
void run_product(const Product<T> &product, const Kernel<T> &kernel, int max_threads);

}  // namespace tw::gemm
