// The general product on a GPU, and the plans for it.
#pragma once

#include "ops/gemm/cuda/product.h"

namespace tw::cuda {

// As gemm::gemm(), for operands of which at least one is on a GPU. It only queues the work.
void gemm(gemm::Operands operands, const gemm::IndexViews &indices, const Settings &settings,
          tw_stream stream);

// The plan for products of operands with these dtypes, shapes and strides, on their device.
Plan plan_for(const View &a, const View &b, bool allows_tf32);

// With a null `kernel`, the heuristic decides again. No `splits` leaves those to it.
void set_plan(const View &a, const View &b, bool allows_tf32, const char *kernel, int splits);

// Does all that a first use would, for every kernel of the device.
void warm_up(const Device &device);

}  // namespace tw::cuda
