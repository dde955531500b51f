#include <immintrin.h>

#include "gemm/cpu/microkernel.h"

namespace tw::gemm {
namespace {

// Of 16 registers, 12 hold sums, 2 a row of B and 2 elements of A.
struct Avx2 {
  static constexpr int kBytes = 32, kRows = 6, kVectors = 2;

  TW_INLINE static __m256 fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
  TW_INLINE static __m256d fma(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>();

}  // namespace tw::gemm
