#include <arm_neon.h>

#include "gemm/cpu/microkernel.h"

namespace tw::gemm {
namespace {

// Of 32 registers, 20 hold sums, 4 a row of B and 5 elements of A.
struct Neon {
  static constexpr int kBytes = 16, kRows = 5, kVectors = 4;

  TW_INLINE static float32x4_t fma(float32x4_t a, float32x4_t b, float32x4_t c) {
    return vfmaq_f32(c, a, b);
  }
  TW_INLINE static float64x2_t fma(float64x2_t a, float64x2_t b, float64x2_t c) {
    return vfmaq_f64(c, a, b);
  }
};

}  // namespace

constinit const Kernels kNeonKernels = make_kernels<Neon>();

}  // namespace tw::gemm
