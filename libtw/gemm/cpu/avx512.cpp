#include <immintrin.h>

#include "gemm/cpu/microkernel.h"

namespace tw::gemm {
namespace {

// Of 32 registers, 24 hold sums, 4 a row of B and 1 an element of A.
struct Avx512 {
  static constexpr int kBytes = 64, kRows = 6, kVectors = 4;

  TW_INLINE static __m512 fma(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
  TW_INLINE static __m512d fma(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }

  TW_INLINE static __m512 load_first(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1 << count) - 1), from);
  }
  TW_INLINE static __m512d load_first(const double *from, int64_t count) {
    return _mm512_maskz_loadu_pd(static_cast<__mmask8>((1 << count) - 1), from);
  }
  TW_INLINE static void store_first(float *to, __m512 value, int64_t count) {
    _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1 << count) - 1), value);
  }
  TW_INLINE static void store_first(double *to, __m512d value, int64_t count) {
    _mm512_mask_storeu_pd(to, static_cast<__mmask8>((1 << count) - 1), value);
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>();

}  // namespace tw::gemm
