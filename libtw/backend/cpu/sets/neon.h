// NEON.
#pragma once

#include <arm_neon.h>

#include "backend/cpu/vector.h"

namespace tw {
namespace {

// Of 32 registers, 20 hold sums, 4 a row of B and 5 elements of A.
struct Neon {
  static constexpr int kBytes = 16, kRegisters = 32, kTileRows = 5, kTileVectors = 4;
  static constexpr bool kFusesFma = true;
  // GCC treats these types as distinct from those of arm_neon.h, although they convert to each
  // other.
  using Words = VectorOf<uint32_t, 4>::type;
  using Reals = VectorOf<float, 4>::type;

  TW_INLINE static float32x4_t fma(float32x4_t a, float32x4_t b, float32x4_t c) {
    return vfmaq_f32(c, a, b);
  }
  TW_INLINE static float64x2_t fma(float64x2_t a, float64x2_t b, float64x2_t c) {
    return vfmaq_f64(c, a, b);
  }
  TW_INLINE static float32x4_t sqrt(float32x4_t x) { return vsqrtq_f32(x); }
  TW_INLINE static float64x2_t sqrt(float64x2_t x) { return vsqrtq_f64(x); }

  TW_INLINE static int8x8_t load_half(const void *from) {
    return vld1_s8(static_cast<const int8_t *>(from));
  }
  TW_INLINE static Reals widen_float16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_s8(load_half(from)));
  }
  TW_INLINE static uint32x4_t widen_uint16(const void *from) {
    return vmovl_u16(vreinterpret_u16_s8(load_half(from)));
  }
  TW_INLINE static int16x8_t widen_int8(const void *from) { return vmovl_s8(load_half(from)); }
  TW_INLINE static int32x4_t widen_int8_to_words(const void *from) {
    const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(load_scalar<uint32_t>(from)));
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
  }

  TW_INLINE static Words look_up_bytes(Words table, Words codes) {
    return Words(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(codes)));
  }

  TW_INLINE static Words dot_int16(Words a, Words b, Words sum) {
    const auto left = int16x8_t(a), right = int16x8_t(b);
    // The factors came from int8_t, so their products fit in 16 bits.
    return Words(vpadalq_s16(int32x4_t(sum), vmulq_s16(left, right)));
  }
};

}  // namespace
}  // namespace tw
