// Runs a kernel on a small problem, and compares its result with the CPU's.
#pragma once

#include <optional>
#include <string>

#include "ops/gemm/cuda/launch.h"

namespace tw::cuda {

// How the two differ, if they do. It runs on a stream of its own, and waits only for that.
std::optional<std::string> find_difference(const Kernel &kernel);

}  // namespace tw::cuda
