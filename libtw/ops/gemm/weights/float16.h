// Weights in float16, which are widened to float32 as they are loaded.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"

namespace tw::gemm {
namespace {

template <class Set>
struct WidenedFloat16 : Floats<Set, float, uint16_t> {
  TW_INLINE static auto load_b(const std::byte *from, int) { return Set::widen_float16(from); }
};

template <class Set>
constexpr WeightFormat float16_weights() {
  using F = WidenedFloat16<Set>;
  return {.dtype = TW_FLOAT16, .panels = panel_kernel<F>(), .dots = dot_kernel<F>()};
}

}  // namespace
}  // namespace tw::gemm
