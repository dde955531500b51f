// The kernels of direct.cpp. They differ from the driver's micro-kernels in that one call covers
// any number of rows and of matrices, and writes no element past the last column.
#pragma once

#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm {

// Evenly spaced matrices. All strides are in bytes.
struct Stack {
  std::byte *data;
  int64_t row_stride, column_stride, matrix_stride;
};

// C = clamp(A @ B + addend), for each of `matrices`. The rows of C and of the addend are
// contiguous.
struct DirectCall {
  int64_t matrices, rows, columns, depth;
  Stack a, b, c;
  Stack addend;        // absent if its `data` is null; it may be C itself
  const Clamp *clamp;  // or null
};

struct DirectKernel {
  int64_t lanes;
  // Multiplies elements of A by rows of B, which are contiguous and are read in whole vectors. It
  // takes up to kSliverVectors vectors of columns, and gives the same bits as the panel kernel.
  void (*by_rows)(const DirectCall &call);
  // Multiplies contiguous rows of A by contiguous columns of B.
  void (*by_dots)(const DirectCall &call);
};

inline constexpr int kSliverVectors = 2;

struct DirectKernels {
  DirectKernel float32, float64;

  template <size_t kSet>
  static const DirectKernels &get();
};

}  // namespace tw::gemm
