// The parameters of each family of kernels, and their grids.
#pragma once

#include "backend/cuda/function.h"
#include "ops/gemm/cuda/batches.h"
#include "ops/gemm/cuda/catalog.h"

namespace tw::cuda {

// The most rows, columns or depth that a kernel takes.
inline constexpr int64_t kMaxSize = 1 << 30;

struct Kernel {
  const KernelInfo &info;
  const Function &function;
};

// C = activation(alpha * A @ B + beta * C + bias), on views of one rank and one batch. With
// `scatter`, that is added to C's rows, which have the dtype of the sums, and beta is not used.
struct Product {
  View a, b, c;
  std::optional<View> bias{};
  int64_t m;                                              // the others are B's
  const std::byte *gather = nullptr, *scatter = nullptr;  // m of int32, from launch_indices()
  double alpha = 1, beta = 0;
  tw_activation activation = TW_ACTIVATION_NONE;

  int64_t n() const { return columns_of(b); }
  int64_t k() const { return rows_of(b); }
};

// With more than one split of K, `combine` sums them. It is null otherwise.
void launch_product(const Queue &queue, const Kernel &kernel, const Product &product, int splits,
                    const Kernel *combine);

// Sums `partials`, which are (splits, m, n) in C order, in place of A @ B. There is no batch.
void launch_combine(const Queue &queue, const Kernel &combine, const Product &product,
                    const View &partials);

// target = scale * source, for views of one shape that are the same or don't overlap.
void launch_copy(const Queue &queue, const Kernel &kernel, const View &source, const View &target,
                 double scale);

// What the indices kernel writes when it meets an index that is out of range.
struct IndexFault {
  int64_t happened, index;
};

// Copies a vector of 4 or 8 bytes an index to int32, with -1 for those outside [0, limit).
void launch_indices(const Queue &queue, const Kernel &kernel, const View &source, int64_t limit,
                    std::byte *target, std::byte *fault);

bool copy_kernels_know(tw_dtype dtype);

}  // namespace tw::cuda
