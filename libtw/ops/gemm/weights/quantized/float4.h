// Codes of 4 bits that pick from a table of floats, as in bitsandbytes' NF4 and FP4.
#pragma once

#include "ops/gemm/weights/quantized/int4.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
struct Float4Codes : Int4Codes<Set> {
  using Words = typename Simd<Set, uint32_t>::Vector;
  const float *const table;

  TW_INLINE explicit Float4Codes(const Decoder &decoder)
      : Int4Codes<Set>(decoder), table(decoder.table.floats) {}

  template <int kStep>
  TW_INLINE Words load(const std::byte *unit, int vector) const {
    const Words codes = this->words(unit, kStep / 8, vector) >> (kStep % 4 * 8 + kStep / 4 % 2 * 4);
    if constexpr (requires { &Set::look_up_words; }) {
      return Set::look_up_words(table, codes);
    } else {
      return look_up(table, codes & 15);
    }
  }

  // This function is not inlined, since it is long and each kernel would hold many copies.
  [[gnu::noinline]] static Words look_up(const float *values, Words codes) {
    return each_lane(codes, [&](uint32_t code) { return load_scalar<uint32_t>(values + code); });
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
