#include "ops/gemm/cpu/gemm.h"

namespace tw::gemm {

void gemm(Operands &&operands, const IndexViews &indices, const Settings &settings) {
  if (operands.bias) check_readable(*operands.bias, "the bias");
  fit_together(operands, indices, settings.activation);
  check_readable(operands.a, "the first operand");
  check_readable(operands.b, "the second operand");
  check_writable(operands.c, "the output");
  widen_vectors(operands);
  multiply(std::move(operands), indices, settings);
}

}  // namespace tw::gemm
