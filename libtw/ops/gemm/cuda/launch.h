// Launches the kernels for products.
#pragma once

#include "ops/cuda/batches.h"
#include "ops/gemm/cuda/catalog.h"
#include "ops/gemm/shapes.h"

namespace tw::cuda {

struct Kernel {
  const KernelInfo &info;
  const Function &function;
};

// C = activation(alpha * A @ B + beta * C + bias), on views of one rank and one batch. With
// `scatter`, the result is added to rows of C, which has the sums' dtype, and beta is not used.
struct Product : gemm::Operands {
  int64_t m;                                              // N and K are B's sizes
  const std::byte *gather = nullptr, *scatter = nullptr;  // m of int32, from checked_indices()
  tw_activation activation = TW_ACTIVATION_NONE;

  int64_t n() const { return columns_of(b); }
  int64_t k() const { return rows_of(b); }
};

// If K has more than one split, `combine` sums the splits. Otherwise `combine` is null.
void launch_product(const Queue &queue, const Kernel &kernel, const Product &product, int splits,
                    const Kernel *combine);

// Sums `partials`, which are (splits, m, n) in C order, in place of A @ B. There is no batch.
void launch_combine(const Queue &queue, const Kernel &combine, const Product &product,
                    const View &partials);

}  // namespace tw::cuda
