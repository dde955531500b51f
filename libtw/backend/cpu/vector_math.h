// Transcendental functions of vectors: as polynomials in float32, and through the C library in
// float64.
#pragma once

#include <type_traits>

#include "backend/cpu/vector.h"

namespace tw {
namespace {

// The polynomials are least-squares fits of the relative error, at Chebyshev points.
template <class S>
struct Float32Math {
  using Vector = typename S::Vector;
  using Mask = typename S::Mask;

  // Evaluates a polynomial whose coefficients are given from the highest degree down.
  template <class... Rest>
  TW_INLINE static Vector polynomial(Vector x, float first, Rest... rest) {
    Vector sum = S::splat(first);
    ((sum = S::fma(sum, x, S::splat(rest))), ...);
    return sum;
  }

  // A NaN passes through.
  TW_INLINE static Vector clamp(Vector x, float low, float high) {
    x = x < low ? S::splat(low) : x;
    return x > high ? S::splat(high) : x;
  }

  // e^x = scale * (1 + rest), where `scale` is a power of two. `scale` is 0 if e^x is below
  // 2^-126.5, and infinity if e^x is above 2^127.5.
  struct Exponential {
    Vector scale, rest;
  };
  TW_INLINE static Exponential split_exp(Vector x) {
    // Adding kShifter to a number leaves the nearest integer, plus the exponent bias, in the low
    // bits.
    constexpr float kShifter = 0x1.8p23f + 127;
    x = clamp(x, -88.0f, 88.7f);
    const Vector shifted = S::fma(x, S::splat(1.44269504f), S::splat(kShifter));
    const Vector n = shifted - kShifter;
    // Cody-Waite reduction: ln 2 is split in two, and the first part has few significant bits.
    Vector r = S::fma(n, S::splat(-0.693359375f), x);
    r = S::fma(n, S::splat(2.12194440e-4f), r);
    const Vector tail =
        polynomial(r, 0.00139411527f, 0.00836678781f, 0.0416663513f, 0.166665405f, 0.5f);
    return {Vector(Mask(shifted) << 23), S::fma(r * r, tail, r)};
  }

  TW_INLINE static Vector exp(Vector x) {
    const auto [scale, rest] = split_exp(x);
    return scale * (rest + 1.0f);
  }

  // tanh is computed from e^2x - 1, which stays accurate near zero.
  TW_INLINE static Vector tanh(Vector x) {
    const auto [scale, rest] = split_exp(clamp(x + x, -20.0f, 20.0f));
    const Vector less_one = S::fma(scale, rest, scale - 1.0f);
    return less_one / (less_one + 2.0f);
  }

  // The normal distribution's tail beyond |x| is t * p(t) * e^(-x^2 / 2), where t = 1 / (1 + 0.3
  // |x|). The fit is accurate to 2e-7.
  TW_INLINE static Vector normal_cdf(Vector x) {
    const Vector t = 1.0f / S::fma(Vector(Mask(x) & 0x7FFFFFFF), S::splat(0.3f), S::splat(1.0f));
    const Vector p = polynomial(t, 0.0360076167f, -0.158439517f, 0.208213642f, -0.0551388413f,
                                0.129193172f, 0.0997639522f, 0.120771393f, 0.119628564f);
    const Vector tail = t * p * exp(x * x * -0.5f);
    return x < 0 ? tail : 1.0f - tail;
  }
};

template <class S>
struct Float64Math {
  using Vector = typename S::Vector;

  template <class Function>
  TW_INLINE static Vector each(Vector x, Function function) {
    for (int i = 0; i < S::kLanes; ++i) x[i] = function(x[i]);
    return x;
  }

  static Vector exp(Vector x) {
    return each(x, [](double value) { return __builtin_exp(value); });
  }
  static Vector tanh(Vector x) {
    return each(x, [](double value) { return __builtin_tanh(value); });
  }
  static Vector normal_cdf(Vector x) {
    return each(x, [](double value) { return 0.5 * __builtin_erfc(value * -0.70710678118654752); });
  }
};

template <class S>
using VectorMath =
    std::conditional_t<sizeof(typename S::Scalar) == 4, Float32Math<S>, Float64Math<S>>;

}  // namespace
}  // namespace tw
