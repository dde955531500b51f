// Floats narrower than float32. The code has no branches, so that loops over it vectorise, and does
// no arithmetic on float32 subnormals, so that flush-to-zero modes can't change it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tw {

inline constexpr uint32_t kFloatSign = 0x80000000, kFloatInfinity = 0x7F800000,
                          kFloatNan = 0x7FC00000;

// What a format does with its highest codes.
enum class Specials {
  Ieee,  // infinities and NaNs in the top exponent
  Fn,    // all ones is NaN, and overflow saturates, as in torch
  Fnuz,  // the code of -0 is NaN, and overflow gives NaN
};

template <class Bits, int kMantissa, int kBias, Specials kSpecials>
struct Minifloat {
  Bits bits;

  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kSign = 1u << (kWidth - 1);
  static constexpr uint32_t kTopExponent = kSign - (1u << kMantissa);
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1u << 23);
  // The bits of a float32 whose unit in the last place equals this format's smallest subnormal. Its
  // mantissa thus counts subnormal steps, and adding a number to it rounds that number to such
  // steps.
  static constexpr uint32_t kStepCounter = kSmallestNormal + (uint32_t{kDropped} << 23);

  [[gnu::always_inline]] float widened() const {
    const uint32_t magnitude = bits & (kSign - 1);
    const float subnormal =
        std::bit_cast<float>(kStepCounter + magnitude) - std::bit_cast<float>(kStepCounter);
    uint32_t wide = magnitude >> kMantissa ? (magnitude << kDropped) + kRebias
                                           : std::bit_cast<uint32_t>(subnormal);
    if constexpr (kSpecials == Specials::Ieee) {
      wide = magnitude >= kTopExponent ? wide | kFloatInfinity : wide;
    } else if constexpr (kSpecials == Specials::Fn) {
      wide = magnitude == kSign - 1 ? kFloatNan : wide;
    } else {
      wide = bits == kSign ? kFloatNan : wide;
    }
    return std::bit_cast<float>(wide | (bits & kSign) << (32 - kWidth));
  }

  // Rounds to nearest, with ties to even.
  [[gnu::always_inline]] static Minifloat nearest(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value) & ~kFloatSign;
    const uint32_t sign = std::bit_cast<uint32_t>(value) >> (32 - kWidth) & kSign;
    const float counted = std::bit_cast<float>(wide) + std::bit_cast<float>(kStepCounter);
    const uint32_t half = (1u << (kDropped - 1)) - 1 + (wide >> kDropped & 1);
    const uint32_t code = wide < kSmallestNormal ? std::bit_cast<uint32_t>(counted) - kStepCounter
                                                 : (wide - kRebias + half) >> kDropped;
    if constexpr (kSpecials == Specials::Fnuz) {
      return {static_cast<Bits>(code >= kSign ? kSign : code == 0 ? 0 : code | sign)};
    } else {
      const uint32_t overflow = kSpecials == Specials::Ieee ? kTopExponent : kSign - 2;
      return {
          static_cast<Bits>((wide > kFloatInfinity ? kSign - 1 : std::min(code, overflow)) | sign)};
    }
  }
};

using Float16 = Minifloat<uint16_t, 10, 15, Specials::Ieee>;
using Float8E5M2 = Minifloat<uint8_t, 2, 15, Specials::Ieee>;
using Float8E4M3Fn = Minifloat<uint8_t, 3, 7, Specials::Fn>;
using Float8E4M3Fnuz = Minifloat<uint8_t, 3, 8, Specials::Fnuz>;
using Float8E5M2Fnuz = Minifloat<uint8_t, 2, 16, Specials::Fnuz>;

// The upper half of a float32.
struct BFloat16 {
  uint16_t bits;

  [[gnu::always_inline]] float widened() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }

  [[gnu::always_inline]] static BFloat16 nearest(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = wide + 0x7FFF + (wide >> 16 & 1);
    return {
        static_cast<uint16_t>(((wide & ~kFloatSign) > kFloatInfinity ? kFloatNan : rounded) >> 16)};
  }
};

// The exponent of a float32: a power of two from 2^-127, or NaN, with no sign and no zero.
struct Float8E8M0 {
  uint8_t bits;

  [[gnu::always_inline]] float widened() const {
    return std::bit_cast<float>(bits == 0      ? 1u << 22
                                : bits == 0xFF ? kFloatNan
                                               : uint32_t{bits} << 23);
  }

  // As in torch: the sign is dropped, and a tie rounds up unless the value is subnormal.
  [[gnu::always_inline]] static Float8E8M0 nearest(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value) & ~kFloatSign;
    const uint32_t half = wide >> 23 ? 0x400000 : 0x3FFFFF;
    return {static_cast<uint8_t>(std::min((wide + half) >> 23, 0xFFu))};
  }
};

// Rounds towards zero and sets the last bit if the result is inexact. Rounding the result to a
// narrower format then equals rounding `value` directly (Boldo and Melquiond's "round to odd").
[[gnu::always_inline]] inline float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const double back = nearest;
  const uint32_t went_up = std::fabs(back) > std::fabs(value);
  const uint32_t inexact = back != value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - went_up) | inexact);
}

}  // namespace tw
