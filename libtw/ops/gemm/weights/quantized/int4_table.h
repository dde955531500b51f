// Codes of 4 bits that pick from a table of 8-bit integers, as in IQ4_NL and MXFP4.
#pragma once

#include "ops/gemm/weights/quantized/int4.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
struct Int4TableCodes : Int4Codes<Set> {
  using Words = typename Simd<Set, uint32_t>::Vector;
  using Bytes = typename Simd<Set, uint8_t>::Vector;
  static constexpr bool kFillsBytes = true;
  const Words table;

  TW_INLINE explicit Int4TableCodes(const Decoder &decoder)
      : Int4Codes<Set>(decoder), table(Simd<Set, uint32_t>::load(decoder.planes[0])) {}

  template <int kStep>
  TW_INLINE Words load(const std::byte *unit, int vector) const {
    const Words codes = Int4Codes<Set>::template load<kStep>(unit, vector);
    if constexpr (requires { &Set::look_up_bytes; }) {
      return Set::look_up_bytes(table, codes);
    } else {
      return look_up(Bytes(table), Bytes(codes));
    }
  }

  // This function is not inlined, since it is long and each kernel would hold many copies.
  [[gnu::noinline]] static Words look_up(Bytes values, Bytes codes) {
    return Words(each_lane(codes, [&](uint8_t code) { return values[code]; }));
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
