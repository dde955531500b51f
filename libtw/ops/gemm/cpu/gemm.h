// The general product on the CPU.
#pragma once

#include "ops/gemm/cpu/operands.h"

namespace tw::gemm {

// Checks the operands, which are as the caller gave them, and multiplies them.
void gemm(Operands &&operands, const IndexViews &indices, const Settings &settings);

}  // namespace tw::gemm
