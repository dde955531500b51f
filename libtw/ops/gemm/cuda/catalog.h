// What libtw knows about each kernel for products. kernels/tw_kernels/shipped/gemm defines them.
#pragma once

#include "backend/cuda/registry.h"

namespace tw::cuda {

enum class Family {
  Tensor,   // a product on tensor cores, which for float32 is in TF32
  Plain,    // a product on CUDA cores
  Rows,     // a product of a few rows
  Combine,  // sums the parts of a product whose K was split, and applies the epilogue
};

struct Tile {
  int m, n, k;
};

// For each operand, whether K is its contiguous dimension.
struct Layout {
  bool a_along_k, b_along_k;

  friend auto operator<=>(const Layout &, const Layout &) = default;
};

struct KernelInfo : KernelCode {
  Family family;
  tw_dtype a, b, c;  // a Combine kernel has only c
  Tile tile;
  Layout layout;               // the layout for which a Tensor or a Rows kernel is fast
  const char *like = nullptr;  // if the kernel is not shipped, the shipped kernel with another tile
};

// The first-use check of every KernelInfo.
Difference check_gemm_kernel(Trial &trial, const KernelCode &code, const Function &function);

// Returns null unless `code` is a kernel that multiplies, which a Combine kernel does not.
inline const KernelInfo *as_product(const KernelCode *code) {
  if (!code || code->check != check_gemm_kernel) return nullptr;
  const auto *const kernel = static_cast<const KernelInfo *>(code);
  return kernel->family == Family::Combine ? nullptr : kernel;
}

}  // namespace tw::cuda
