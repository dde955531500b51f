// Codes of 4 bits that pick from a table of floats, as in bitsandbytes' NF4 and FP4.
#pragma once

#include "ops/gemm/weights/quantized/int4.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
struct Float4Codes : Int4Codes<Set> {
  using Words = typename Simd<Set, uint32_t>::Vector;
  const Decoder &decoder;

  TW_INLINE explicit Float4Codes(const Decoder &given) : Int4Codes<Set>(given), decoder(given) {}

  template <int kStep>
  TW_INLINE Words load(const std::byte *unit, int vector) const {
    const Words pairs = this->words(unit, kStep / 8, vector);
    constexpr int kByte = kStep % 4, kShift = kStep / 4 % 2 * 4;
    if constexpr (requires { &Set::look_up_words; }) {
      return Set::look_up_words(decoder.floats, pairs >> (8 * kByte + kShift));
    } else if constexpr (requires { &Set::look_up_bytes; }) {
      return look_up_planes<kByte>(Words(transposed(pairs)) >> kShift & this->kLowHalves);
    } else {
      return look_up(decoder.floats, pairs >> (8 * kByte + kShift) & 15);
    }
  }

  // Transposes each 4 x 4 bytes, so that word i holds byte i of four columns.
  TW_INLINE static auto transposed(Words words) {
    using Bytes = Simd<Set, uint8_t>;
    const auto bytes = typename Bytes::Vector(words);
    return Bytes::template shuffle<[](int i) { return i / 16 * 16 + i % 4 * 4 + i / 4 % 4; }>(
        bytes, bytes);
  }

  // Interleaves the first or the second halves of each 16 bytes of `a` and `b`.
  template <class T, int kHalf>
  TW_INLINE static Words interleaved(Words a, Words b) {
    using S = Simd<Set, T>;
    constexpr auto pick = [](int i) {
      constexpr int kCount = 16 / sizeof(T);
      return i % 2 * S::kLanes + i / kCount * kCount + (kHalf * kCount + i % kCount) / 2;
    };
    return Words(S::template shuffle<pick>(typename S::Vector(a), typename S::Vector(b)));
  }

  // Returns the floats for word kWord of each 16 codes. Four consecutive steps share the look-ups.
  template <int kWord>
  TW_INLINE Words look_up_planes(Words codes) const {
    const auto plane = [&](int i) TW_INLINE_LAMBDA {
      return Set::look_up_bytes(Simd<Set, uint32_t>::load(decoder.planes[i]), codes);
    };
    return interleaved<uint16_t, kWord % 2>(interleaved<uint8_t, kWord / 2>(plane(0), plane(1)),
                                            interleaved<uint8_t, kWord / 2>(plane(2), plane(3)));
  }

  // This function is not inlined, since it is long and each kernel would hold many copies.
  [[gnu::noinline]] static Words look_up(const float *values, Words codes) {
    return each_lane(codes, [&](uint32_t code) { return load_scalar<uint32_t>(values + code); });
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
