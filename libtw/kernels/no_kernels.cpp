// The table of a CPU-only build.
#include "backend/cuda/registry.h"

namespace tw::cuda {

constinit const int kToolkitMajor = 0;
constinit const std::string_view kShippedDigest;
constinit const std::span<const KernelCode *const> kShippedKernels;

}  // namespace tw::cuda
