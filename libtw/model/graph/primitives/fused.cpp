#include "model/graph/primitives/fused.h"

namespace tw::model {

Type Fused::infer(Operands &operands) const {
  Shape shape;
  for (size_t i = 0; i < formula.inputs.size(); ++i) {
    if (operands[i].dtype() != formula.inputs[i]) {
      operands.refuse(TW_ERR_DTYPE, "the formula is for other dtypes");
    }
    shape = operands.broadcast(shape, operands[i].shape());
  }
  return {formula.instructions.back().dtype, shape};
}

Type Rotary::infer(Operands &operands) const {
  const Shape &shape = operands[0].shape();
  for (size_t i = 0; i < 3; ++i) {
    if (operands[i].dtype() != TW_FLOAT32) operands.refuse(TW_ERR_DTYPE, "it takes only float32");
    if (operands[i].ndim() != kRank) operands.refuse(TW_ERR_SHAPE, "it takes four dimensions");
    for (int dim = 0; dim < kRank; ++dim) {
      operands.require(equal(operands[i].size(dim), shape[dim]), "the shapes differ");
    }
  }
  operands.require(equal(shape.back() % 2, 0), "a row must have an even length");
  return {TW_FLOAT32, shape};
}

Formula::Instruction instruction_of(Value x) {
  const auto *op = x.as<Elementwise>();
  return {op ? std::optional(op->function) : std::nullopt, x.dtype(), {0, 1, 2}};
}

}  // namespace tw::model
