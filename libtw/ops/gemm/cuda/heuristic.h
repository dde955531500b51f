// Picks a kernel for a product, and the number of parts that K is split into.
#pragma once

#include "ops/gemm/cuda/catalog.h"

namespace tw::cuda {

// All that the choice depends on.
struct Problem {
  tw_dtype a, b;
  int64_t m, n, k, batch;
  Layout layout;
  bool allows_tf32;  // only where it matters: in a product that has a float32 kernel

  friend auto operator<=>(const Problem &, const Problem &) = default;
};

struct Plan {
  const KernelInfo *kernel;
  int splits;
};

// Whether the kernel can compute the product, if need be after its operands are widened to float32.
bool can_serve(const KernelInfo &kernel, const Problem &problem);

// Whether a product of m x n is better computed as its transpose.
bool prefers_transpose(int64_t m, int64_t n);

Plan choose_plan(const Problem &problem, int multiprocessors);
int choose_splits(const Problem &problem, const KernelInfo &kernel, int multiprocessors);

// Whether an operand that the kernel would read slowly is worth copying first.
bool is_worth_repacking(const Problem &problem);

}  // namespace tw::cuda
