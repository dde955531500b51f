// How the CPU holds a Packed weight, and the kernels that read one.
#pragma once

#include "model/cpu/kernel.h"
#include "model/graph/primitives/products.h"
#include "ops/gemm/cpu/packed_weight.h"

namespace tw::model::cpu {

// The matrices of a Packed node, in C order.
struct PackedMatrices {
  std::vector<gemm::PackedWeight> matrices;
};

// Packs the Packed node `weight`. It calls `evaluate` only for a constant that it can't read a few
// rows at a time.
PackedMatrices pack(Value weight, const Cpu &cpu, const std::function<Tensor(Value)> &evaluate);

// The kernel of a Gather of rows from a Packed matrix.
PlanStep prepare_lookup(bool wraps, Setup &setup);

// The kernel of a MatMul by the transpose of `rows`, which is a Packed stack, or a Gather of its
// matrices. It multiplies by each matrix where that lies.
PlanStep prepare_stacked_product(const MatMul &op, Value rows, Setup &setup);

}  // namespace tw::model::cpu
