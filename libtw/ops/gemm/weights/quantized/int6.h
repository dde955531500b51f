// Integer codes of 6 bits. Each of the first three steps has the low six bits of a word's bytes,
// and the fourth step has the top two bits of all three words.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
struct Int6Codes : Codes<Set, 6> {
  using Base = Codes<Set, 6>;
  using Base::Base;
  static constexpr uint32_t kLowBits = 0x3F3F3F3F, kTopBits = ~kLowBits;

  template <class Word>
  TW_INLINE static Word fourth_step(Word first, Word second, Word third) {
    return (first & kTopBits) >> 6 | (second & kTopBits) >> 4 | (third & kTopBits) >> 2;
  }

  template <int kStep>
  TW_INLINE auto load(const std::byte *unit, int vector) const {
    const auto row = [&](int i) TW_INLINE_LAMBDA { return Base::words(unit, i, vector); };
    return kStep < 3 ? row(kStep) & kLowBits : fourth_step(row(0), row(1), row(2));
  }

  TW_INLINE static void pack(const uint8_t *codes, uint32_t *words) {
    const auto fourth = load_scalar<uint32_t>(codes + 12);
    for (int i = 0; i < 3; ++i) {
      words[i] = load_scalar<uint32_t>(codes + 4 * i) | (fourth << (6 - 2 * i) & kTopBits);
    }
  }
  TW_INLINE static void unpack(const uint32_t *words, uint8_t *codes) {
    const uint32_t steps[] = {words[0] & kLowBits, words[1] & kLowBits, words[2] & kLowBits,
                              fourth_step(words[0], words[1], words[2])};
    __builtin_memcpy(codes, steps, sizeof steps);
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
