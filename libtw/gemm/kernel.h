// What the blocking driver needs from an instruction set.
#pragma once

#include <cstdint>

#include "core/cpu.h"
#include "tw.h"

namespace tw::gemm {

// One call of the micro-kernel: C = activation(alpha * A @ B + beta * C + bias) on a tile that fits
// in registers. Strides are between rows, in elements; a row's elements are adjacent.
template <class T>
struct Tile {
  int64_t rows, columns, depth;
  const T *a;
  int64_t a_stride;
  const T *b;  // a panel from Kernel::pack
  T *c;
  int64_t c_stride;
  const T *bias;  // or null
  int64_t bias_stride;
  T alpha, beta;  // C is not read if beta is 0
  tw_activation activation;
  // What to pull into the cache meanwhile; 0 is nothing. It is never read, and so needn't all
  // exist.
  uintptr_t next_b;
  int64_t next_b_step;    // bytes of that for each step of the depth
  int64_t next_a_offset;  // bytes from this strip of A to the next
};

template <class T>
struct Kernel {
  int64_t tile_rows, tile_columns;
  int64_t lanes;  // elements in a vector
  void (*multiply)(const Tile<T> &tile);
  // Copies a matrix of any strides into C order, with each row padded by zeros to whole vectors.
  void (*pack)(const T *source, int64_t row_stride, int64_t column_stride, int64_t rows,
               int64_t columns, T *packed);
};

struct Kernels {
  Kernel<float> float32;
  Kernel<double> float64;
};

// Each is defined by one file in cpu/.
extern const Kernels kPortableKernels, kNeonKernels, kAvx2Kernels, kAvx512Kernels;

template <class T>
const Kernel<T> &kernel_for(Isa isa);

}  // namespace tw::gemm
