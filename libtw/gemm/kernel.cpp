#include "gemm/kernel.h"

namespace tw::gemm {
namespace {

const Kernels &kernels_for(Isa isa) {
  switch (isa) {
#if defined(__x86_64__)
    case Isa::Avx512: return kAvx512Kernels;
    case Isa::Avx2: return kAvx2Kernels;
#elif defined(__aarch64__)
    case Isa::Neon: return kNeonKernels;
#endif
    default: return kPortableKernels;
  }
}

}  // namespace

template <>
const Kernel<float> &kernel_for(Isa isa) {
  return kernels_for(isa).float32;
}

template <>
const Kernel<double> &kernel_for(Isa isa) {
  return kernels_for(isa).float64;
}

}  // namespace tw::gemm
