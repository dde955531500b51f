// The loops around the micro-kernels for quantized weights.
#pragma once

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/product.h"

namespace tw::gemm::quantized {

// Runs a product whose `quantized_b` is set. The rows of its A are contiguous.
void run_product(const Product &product, const InstructionSet &set, int max_threads);

}  // namespace tw::gemm::quantized
