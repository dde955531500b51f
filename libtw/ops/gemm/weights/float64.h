// Weights in float64.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"

namespace tw::gemm {
namespace {

template <class Set>
constexpr WeightFormat float64_weights() {
  using F = Floats<Set, double>;
  return {.dtype = TW_FLOAT64, .panels = panel_kernel<F>(), .dots = dot_kernel<F>()};
}

}  // namespace
}  // namespace tw::gemm
