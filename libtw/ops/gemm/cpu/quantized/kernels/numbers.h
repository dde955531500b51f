// Turns the numbers that a chunk stores into a scale and a rest for each segment and column.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
TW_INLINE auto widen_signed_bytes(const std::byte *from) {
  using Reals = Simd<Set, float>;
  using Integers = typename Reals::Mask;
  if constexpr (requires { &Set::widen_int8_to_words; }) {
    return __builtin_convertvector(Integers(Set::widen_int8_to_words(from)),
                                   typename Reals::Vector);
  } else {
    const auto bytes = Simd<Set, int8_t, Reals::kLanes>::load(from);
    return __builtin_convertvector(__builtin_convertvector(bytes, Integers),
                                   typename Reals::Vector);
  }
}

template <class Set>
void decode_numbers(const Numbers &given, const std::byte *stored, int64_t segments,
                    float *decoded) {
  using Reals = Simd<Set, float>;
  using Vector = typename Reals::Vector;
  constexpr int64_t kColumns = kPanelColumns<Set>;
  const Numbers numbers = given;  // a copy, which the stores can't alias
  const auto for_each = [](const auto &visit) TW_INLINE_LAMBDA {
    TW_UNROLL
    for (int v = 0; v < Set::kTileVectors; ++v) visit(v, v * Reals::kLanes);
  };
  const auto load = [&](Vector *into, const std::byte *from, int size) TW_INLINE_LAMBDA {
    if (size == 2) {
      for_each([&](int v, int at)
                   TW_INLINE_LAMBDA { into[v] = Set::widen_float16(from + 2 * at); });
    } else {
      for_each([&](int v, int at) TW_INLINE_LAMBDA { into[v] = Reals::load(from + 4 * at); });
    }
  };
  const auto apply_factors = [&](Vector *values, const std::byte *from) TW_INLINE_LAMBDA {
    for_each([&](int v, int at)
                 TW_INLINE_LAMBDA { values[v] *= widen_signed_bytes<Set>(from + at); });
  };

  const int64_t block_bytes =
      (numbers.scale_size + numbers.offset_size + numbers.zero_size) * kColumns;
  const std::byte *const all_factors =
      stored + (((segments - 1) >> numbers.block_shift) + 1) * block_bytes;
  for (int64_t segment = 0; segment < segments; ++segment, decoded += 2 * kColumns) {
    const std::byte *const block = stored + (segment >> numbers.block_shift) * block_bytes;
    const std::byte *const factors =
        all_factors + (segment >> numbers.sub_block_shift) * numbers.factor_count * kColumns;
    Vector scales[Set::kTileVectors], rests[Set::kTileVectors] = {};
    load(scales, block, numbers.scale_size);
    if (numbers.factor_count) apply_factors(scales, factors);
    for_each([&](int v, int at) TW_INLINE_LAMBDA { Reals::store(decoded + at, scales[v]); });
    if (!numbers.has_rest) continue;

    if (numbers.offset_size) {
      load(rests, block + numbers.scale_size * kColumns, numbers.offset_size);
      if (numbers.factor_count) apply_factors(rests, factors + kColumns);
    }
    for_each([&](int v, int at) TW_INLINE_LAMBDA {
      Vector level = Reals::splat(numbers.bias);
      if (numbers.zero_size) level -= widen_signed_bytes<Set>(block + block_bytes - kColumns + at);
      Reals::store(decoded + kColumns + at, Reals::fma(level, scales[v], rests[v]));
    });
  }
}

}  // namespace
}  // namespace tw::gemm::quantized
