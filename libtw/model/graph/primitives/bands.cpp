#include "model/graph/primitives/bands.h"

namespace tw::model {
namespace {

Size length_of(Operands &operands) { return operands[0].as<BandStart>()->length; }

// The type of the second input, with its size along `dim` changed from `before` to `after`.
Type resized(Operands &operands, int dim, Size before, Size after) {
  Type type = operands[1].node().type;
  operands.require(equal(type.shape[dim], before), "the shapes don't fit together");
  type.shape[dim] = after;
  return type;
}

}  // namespace

Type BandStart::infer(Operands &operands) const {
  operands.varies();
  operands.require(at_most(kBandSize, length), "the dimension is shorter than a band");
  return {TW_INT64, {}};
}

Type Band::infer(Operands &operands) const {
  return resized(operands, dim, length_of(operands), kBandSize);
}

Type JoinBands::infer(Operands &operands) const {
  return resized(operands, dim, kBandSize, length_of(operands));
}

}  // namespace tw::model
