#include "gemm/cpu/microkernel.h"

namespace tw::gemm {
namespace {

// For any CPU: the compiler lowers these vectors to SSE2, to NEON or to scalars.
struct Portable {
  static constexpr int kBytes = 16, kRows = 4, kVectors = 2;

  template <class Vector>
  TW_INLINE static Vector fma(Vector a, Vector b, Vector c) {
    return a * b + c;
  }
};

}  // namespace

constinit const Kernels kPortableKernels = make_kernels<Portable>();

}  // namespace tw::gemm
