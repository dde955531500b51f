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
struct NumberDecoder {
  using Reals = Simd<Set, float>;
  using Row = typename Reals::Vector[Set::kTileVectors];  // a number for each column
  static constexpr int64_t kColumns = kPanelColumns<Set>;

  // Calls `visit(vector, column)` for each vector of a row.
  template <class Visit>
  TW_INLINE static void for_each(const Visit &visit) {
    unrolled<Set::kTileVectors>([&]<int kV>() TW_INLINE_LAMBDA { visit(kV, kV * Reals::kLanes); });
  }

  TW_INLINE static void load(Row &row, const std::byte *from, int size) {
    if (size == 2) {
      for_each([&](int v, int at) TW_INLINE_LAMBDA { row[v] = Set::widen_float16(from + 2 * at); });
    } else {
      for_each([&](int v, int at) TW_INLINE_LAMBDA { row[v] = Reals::load(from + 4 * at); });
    }
  }

  template <bool kHasFactors, bool kHasRest>
  static void decode_as(const Numbers &given, const std::byte *block, int64_t segments,
                        float *decoded) {
    const Numbers numbers = given;  // a copy, which the stores can't alias
    const int64_t block_bytes =
        (numbers.scale_size + numbers.offset_size + numbers.zero_size) * kColumns;
    const int64_t block_mask = (1 << numbers.block_shift) - 1;
    const std::byte *const all_factors =
        block + ((segments + block_mask) >> numbers.block_shift) * block_bytes;
    // If there are no offsets, their zeros are multiplied by the factors of the scales.
    const int64_t offset_factors = numbers.offset_size ? kColumns : 0;
    Row scales = {}, offsets = {}, levels;
    for_each([&](int v, int) TW_INLINE_LAMBDA { levels[v] = Reals::splat(numbers.bias); });
    for (int64_t segment = 0; segment < segments; ++segment, decoded += 2 * kColumns) {
      if ((segment & block_mask) == 0) {
        load(scales, block, numbers.scale_size);
        if (kHasRest && numbers.offset_size) {
          load(offsets, block + numbers.scale_size * kColumns, numbers.offset_size);
        }
        block += block_bytes;
        if (kHasRest && numbers.zero_size) {
          for_each([&](int v, int at) TW_INLINE_LAMBDA {
            levels[v] = numbers.bias - widen_signed_bytes<Set>(block - kColumns + at);
          });
        }
      }
      const std::byte *const factors =
          all_factors + (segment >> numbers.sub_block_shift) * numbers.factor_count * kColumns;
      for_each([&](int v, int at) TW_INLINE_LAMBDA {
        auto scale = scales[v], offset = offsets[v];
        if (kHasFactors) scale *= widen_signed_bytes<Set>(factors + at);
        Reals::store(decoded + at, scale);
        if (!kHasRest) return;
        if (kHasFactors) offset *= widen_signed_bytes<Set>(factors + offset_factors + at);
        Reals::store(decoded + kColumns + at, Reals::fma(levels[v], scale, offset));
      });
    }
  }

  static void decode(const Numbers &numbers, const std::byte *stored, int64_t segments,
                     float *decoded) {
    const auto loop = numbers.factor_count
                          ? (numbers.has_rest ? decode_as<true, true> : decode_as<true, false>)
                          : (numbers.has_rest ? decode_as<false, true> : decode_as<false, false>);
    loop(numbers, stored, segments, decoded);
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
