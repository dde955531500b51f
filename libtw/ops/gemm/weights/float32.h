// Weights in float32.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"

namespace tw::gemm {
namespace {

template <class Set>
constexpr WeightFormat float32_weights() {
  using F = Floats<Set, float>;
  return {.dtype = TW_FLOAT32, .panels = panel_kernel<F>(), .dots = dot_kernel<F>()};
}

}  // namespace
}  // namespace tw::gemm
