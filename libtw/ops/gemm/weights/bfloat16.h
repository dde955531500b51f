// Weights in bfloat16. They are widened to float32 as they are loaded, unless A is bfloat16 too and
// the instruction set multiplies that dtype.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"

namespace tw::gemm {
namespace {

template <class Set>
struct WidenedBFloat16 : Floats<Set, float, uint16_t> {
  using Vector = typename Simd<Set, float>::Vector;

  TW_INLINE static Vector load_b(const std::byte *from, int) {
    return Vector(typename Simd<Set, uint32_t>::Vector(Set::widen_uint16(from)) << 16);
  }
};

// Panels hold pairs of elements along K, so that one instruction widens either half. Dot
// instructions read the same layout, so one copy of a layer's weights serves inputs of float32 and
// of bfloat16.
template <class Set>
struct WidenedBFloat16Pairs : Floats<Set, float, uint16_t> {
  using Vector = typename Simd<Set, float>::Vector;
  static constexpr int kBGroup = 2, kSpareRegisters = 1;

  TW_INLINE static Vector load_b(const std::byte *from, int part) {
    const auto pairs = Simd<Set, uint32_t>::load(from);
    return Vector(part == 0 ? pairs << 16 : pairs & 0xFFFF0000);
  }
};

template <class Set>
struct BFloat16Dots : Arithmetic<Set, uint16_t, uint16_t, uint32_t, float> {
  using Pairs = typename Simd<Set, uint32_t>::Vector;
  using Vector = typename Simd<Set, float>::Vector;
  static constexpr tw_dtype kADType = TW_BFLOAT16, kSumDType = TW_FLOAT32;
  static constexpr bool kUsesExtension = true;

  TW_INLINE static Vector multiply_add(Pairs a, Pairs b, Vector sum) {
    return Set::dot_bfloat16(a, b, sum);
  }
  template <int... kRegisters>
  TW_INLINE static void multiply_tiles() {
    Set::template dot_bfloat16_tiles<kRegisters...>();
  }
};

template <class Set>
constexpr WeightFormat bfloat16_weights() {
  WeightFormat format{.dtype = TW_BFLOAT16,
                      .panels = panel_kernel<WidenedBFloat16Pairs<Set>>(),
                      .dots = dot_kernel<WidenedBFloat16<Set>>()};
  if constexpr (HasTiles<Set> || requires { &Set::dot_bfloat16; }) {
    static_assert(BFloat16Dots<Set>::kBGroup == WidenedBFloat16Pairs<Set>::kBGroup);
    format.narrow_panels = panel_kernel<BFloat16Dots<Set>>();
  }
  return format;
}

}  // namespace
}  // namespace tw::gemm
