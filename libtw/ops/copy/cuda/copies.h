// Copies to, from and on a GPU.
#pragma once

#include "backend/cuda/registry.h"

namespace tw::cuda {

// Queues target = scale * source. The views have one shape, and either are identical or don't
// overlap. Their dtypes are any two floats, or both int8, or both int32.
void convert(const Queue &queue, View source, View target, double scale = 1);

// Checks two views, of which at least one is on a GPU, and copies between them.
void copy(const View &source, const View &destination, tw_stream stream);

// The first-use check of the copy kernel that computes in `Wide`.
template <tw_dtype Wide>
Difference check_copy_kernel(Trial &trial, const KernelCode &code, const Function &kernel);

}  // namespace tw::cuda
