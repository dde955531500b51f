// AVX-512: F, BW, DQ and VL.
#pragma once

#include <immintrin.h>

#include "backend/cpu/vector.h"

namespace tw {
namespace {

// Of 32 registers, 24 hold sums, 4 a row of B and 1 an element of A.
struct Avx512 {
  static constexpr int kBytes = 64, kRegisters = 32, kTileRows = 6, kTileVectors = 4;
  static constexpr bool kFusesFma = true;
  using Words = VectorOf<uint32_t, 16>::type;

  TW_INLINE static __m512 fma(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
  TW_INLINE static __m512d fma(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }
  // These are masked for the same reason as the widening loads below.
  TW_INLINE static __m512 sqrt(__m512 x) { return _mm512_maskz_sqrt_ps(0xFFFF, x); }
  TW_INLINE static __m512d sqrt(__m512d x) { return _mm512_maskz_sqrt_pd(0xFF, x); }

  // With the intrinsics, GCC 12 reorders the sums, moves them between registers and spills some.
  TW_INLINE static __m512 accumulate(__m512 a, __m512 b, __m512 sum) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
  TW_INLINE static __m512d accumulate(__m512d a, __m512d b, __m512d sum) {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }

  // The widening loads below use the masked intrinsics, since GCC 12 warns of an uninitialised
  // variable inside the unmasked ones.
  TW_INLINE static __m256i load_half(const void *from) {
    return _mm256_loadu_si256(static_cast<const __m256i *>(from));
  }
  TW_INLINE static __m512 widen_float16(const void *from) {
    return _mm512_maskz_cvtph_ps(0xFFFF, load_half(from));
  }
  TW_INLINE static __m512i widen_uint16(const void *from) {
    return _mm512_maskz_cvtepu16_epi32(0xFFFF, load_half(from));
  }
  TW_INLINE static __m512i widen_int8(const void *from) {
    return _mm512_cvtepi8_epi16(load_half(from));
  }
  TW_INLINE static __m512i widen_int8_to_words(const void *from) {
    return _mm512_maskz_cvtepi8_epi32(0xFFFF, _mm_loadu_si128(static_cast<const __m128i *>(from)));
  }

  TW_INLINE static Words dot_int16(Words a, Words b, Words sum) {
    sum += Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
    // Without this barrier, the compiler reassociates the additions and uses more registers.
    asm("" : "+v"(sum));
    return sum;
  }

  // These use assembly for the same reason as accumulate().
  TW_INLINE static Words multiply_pairs(Words a, Words b) {
    Words products;
    asm volatile("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(b), "v"(a));
    return products;
  }
  TW_INLINE static Words accumulate_pairs(Words a, Words b, Words sum) {
    asm volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(multiply_pairs(a, b)));
    return sum;
  }

  TW_INLINE static Words look_up_bytes(Words table, Words codes) {
    return Words(_mm512_shuffle_epi8(__m512i(table), __m512i(codes)));
  }
  TW_INLINE static Words look_up_words(const float *table, Words codes) {
    return Words(_mm512_maskz_permutexvar_ps(0xFFFF, __m512i(codes), _mm512_loadu_ps(table)));
  }

  TW_INLINE static __m512 load_first(const void *from, int64_t count) {
    return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1 << count) - 1), from);
  }
  TW_INLINE static void store_first(void *to, __m512 value, int64_t count) {
    _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1 << count) - 1), value);
  }
};

}  // namespace
}  // namespace tw
