// Weights in float32 and in float64, which are multiplied as they are stored.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"
#include "ops/gemm/cpu/kernels/steady_kernel.h"

namespace tw::gemm {
namespace {

template <class Set, class T>
constexpr WeightFormat float_weights() {
  using F = Floats<Set, T>;
  Kernel panels = panel_kernel<F>();
  if constexpr (IsCompiledHere<F>) panels.multiply = multiply_steadily<F>;
  return {.dtype = F::kADType, .panels = panels, .dots = dot_kernel<F>()};
}

}  // namespace
}  // namespace tw::gemm
