// The general product on a GPU.
#pragma once

#include "ops/gemm/cuda/product.h"

namespace tw::cuda {

// As gemm::gemm(), for operands of which at least one is on a GPU. It only queues the work.
void gemm(gemm::Operands operands, const gemm::IndexViews &indices, const Settings &settings,
          tw_stream stream);

// Returns the GPU of `a` and `b`, and the Problem of a @ b with a result in C order.
std::pair<const Device &, Problem> locate(const View &a, const View &b, bool allows_tf32);

}  // namespace tw::cuda
