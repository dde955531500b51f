// The cache-blocking loops around the micro-kernels, shared by every instruction set and dtype.
#pragma once

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/product.h"

namespace tw::gemm {

void run_product(const Product &product, const InstructionSet &set, int max_threads);

}  // namespace tw::gemm
