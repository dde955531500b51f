// Codes that are stored as the kernels multiply them: integers of 8 bits, or float32. The other
// formats are expanded to one of these two.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

template <class Set, class Code>
struct WholeCodes : Codes<Set, 8 * sizeof(Code)> {
  using Base = Codes<Set, 8 * sizeof(Code)>;
  using Base::Base;
  static constexpr bool kFillsBytes = sizeof(Code) == 1;

  template <int kStep>
  TW_INLINE auto load(const std::byte *unit, int vector) const {
    return Base::words(unit, kStep, vector);
  }

  TW_INLINE static void pack(const uint8_t *codes, uint32_t *words) {
    __builtin_memcpy(words, codes, kUnitDepth * sizeof(Code));
  }
  TW_INLINE static void unpack(const uint32_t *words, uint8_t *codes) {
    __builtin_memcpy(codes, words, kUnitDepth * sizeof(Code));
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
