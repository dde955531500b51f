// Integer codes of 4 bits. The low halves of a word's bytes are one step, and the high halves are
// the next.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
struct Int4Codes : Codes<Set, 4> {
  using Base = Codes<Set, 4>;
  using Base::Base;
  static constexpr uint32_t kLowHalves = 0x0F0F0F0F;

  template <int kStep>
  TW_INLINE auto load(const std::byte *unit, int vector) const {
    return Base::words(unit, kStep / 2, vector) >> kStep % 2 * 4 & kLowHalves;
  }

  TW_INLINE static void pack(const uint8_t *codes, uint32_t *words) {
    for (int i = 0; i < 2; ++i, codes += 8) {
      words[i] = load_scalar<uint32_t>(codes) | load_scalar<uint32_t>(codes + 4) << 4;
    }
  }
  TW_INLINE static void unpack(const uint32_t *words, uint8_t *codes) {
    uint32_t steps[4];
    for (int step = 0; step < 4; ++step) steps[step] = words[step / 2] >> step % 2 * 4 & kLowHalves;
    __builtin_memcpy(codes, steps, sizeof steps);
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
