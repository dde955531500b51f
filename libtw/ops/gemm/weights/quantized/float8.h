// Floats of 8 bits, with an exponent of 4 or 5 bits. Moving a code's bits into a float16 gives its
// value times a power of two, even if it is subnormal.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
struct Float8Codes : Codes<Set, 8> {
  using Base = Codes<Set, 8>;
  using Halves = Simd<Set, int16_t, Set::kBytes / 4>;
  using Unsigned = typename Simd<Set, uint16_t, Halves::kLanes>::Vector;
  // A lane of 16 bits holds the codes of two steps.
  using Word = uint16_t;
  const int shift;
  const typename Halves::Vector mask;

  TW_INLINE explicit Float8Codes(const Decoder &decoder)
      : Base(decoder),
        shift(5 - decoder.exponent_bits),
        mask(Halves::splat(static_cast<int16_t>(0x8000 | 0x7F00 >> shift))) {}

  template <int kStep>
  TW_INLINE auto load(const std::byte *unit, int vector) const {
    auto codes = Halves::load(unit + (kStep / 2 * Base::kRowBytes + vector * Set::kBytes) / 2);
    if (kStep % 2 == 0) codes = typename Halves::Vector(Unsigned(codes) << 8);
    codes = codes >> shift & mask;
    return typename Base::Words(Set::widen_float16(reinterpret_cast<const std::byte *>(&codes)));
  }

  TW_INLINE static void pack(const uint8_t *codes, Word *words) {
    __builtin_memcpy(words, codes, kUnitDepth);
  }
  TW_INLINE static void unpack(const Word *words, uint8_t *codes) {
    __builtin_memcpy(codes, words, kUnitDepth);
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
