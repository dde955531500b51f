// The catalog of a CPU-only build.
#include "backend/cuda/driver.h"
#include "ops/gemm/cuda/catalog.h"

namespace tw::cuda {

constinit const int kToolkitMajor = 0;
constinit const std::span<const KernelInfo> kShippedKernels;
constinit const std::span<const DTypeCode> kDTypeCodes;

}  // namespace tw::cuda
