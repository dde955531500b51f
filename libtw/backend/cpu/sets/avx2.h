// AVX2, with FMA and F16C.
#pragma once

#include <immintrin.h>

#include "backend/cpu/vector.h"

namespace tw {
namespace {

// Of 16 registers, 12 hold sums, 2 a row of B and 2 elements of A.
struct Avx2 {
  static constexpr int kBytes = 32, kRegisters = 16, kTileRows = 6, kTileVectors = 2;
  static constexpr bool kFusesFma = true;
  using Words = VectorOf<uint32_t, 8>::type;

  TW_INLINE static __m256 fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
  TW_INLINE static __m256d fma(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
  TW_INLINE static __m256 sqrt(__m256 x) { return _mm256_sqrt_ps(x); }
  TW_INLINE static __m256d sqrt(__m256d x) { return _mm256_sqrt_pd(x); }

  // With the intrinsics, GCC 12 reorders the sums, moves them between registers and spills some.
  TW_INLINE static __m256 accumulate(__m256 a, __m256 b, __m256 sum) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
  TW_INLINE static __m256d accumulate(__m256d a, __m256d b, __m256d sum) {
    asm volatile("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }

  TW_INLINE static __m128i load_half(const void *from) {
    return _mm_loadu_si128(static_cast<const __m128i *>(from));
  }
  TW_INLINE static __m256 widen_float16(const void *from) {
    return _mm256_cvtph_ps(load_half(from));
  }
  TW_INLINE static __m256i widen_uint16(const void *from) {
    return _mm256_cvtepu16_epi32(load_half(from));
  }
  TW_INLINE static __m256i widen_int8(const void *from) {
    return _mm256_cvtepi8_epi16(load_half(from));
  }
  TW_INLINE static __m256i widen_int8_to_words(const void *from) {
    return _mm256_cvtepi8_epi32(_mm_loadu_si64(from));
  }

  TW_INLINE static Words dot_int16(Words a, Words b, Words sum) {
    sum += Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
    // Without this barrier, the compiler reassociates the additions and uses more registers.
    asm("" : "+x"(sum));
    return sum;
  }

  // These use assembly for the same reason as accumulate().
  TW_INLINE static Words multiply_pairs(Words a, Words b) {
    Words products;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(products) : "x"(b), "x"(a));
    return products;
  }
  TW_INLINE static Words accumulate_pairs(Words a, Words b, Words sum) {
    asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(multiply_pairs(a, b)));
    return sum;
  }

  TW_INLINE static Words look_up_bytes(Words table, Words codes) {
    return Words(_mm256_shuffle_epi8(__m256i(table), __m256i(codes)));
  }

  TW_INLINE static __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  TW_INLINE static __m256 load_first(const void *from, int64_t count) {
    return _mm256_maskload_ps(static_cast<const float *>(from), first_lanes(count));
  }
  // A masked store is microcoded on AMD's processors, and far slower there than these three.
  TW_INLINE static void store_first(void *to, __m256 value, int64_t count) {
    float *at = static_cast<float *>(to);
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
      _mm_storeu_ps(at, rest);
      rest = _mm256_extractf128_ps(value, 1);
      at += 4;
    }
    if (count & 2) {
      _mm_storeu_si64(at, _mm_castps_si128(rest));
      rest = _mm_movehl_ps(rest, rest);
      at += 2;
    }
    if (count & 1) _mm_storeu_si32(at, _mm_castps_si128(rest));
  }
};

}  // namespace
}  // namespace tw
