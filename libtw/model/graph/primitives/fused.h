// Several elementwise nodes as one, whose intermediate values never reach memory.
#pragma once

#include "model/graph/primitives/elementwise.h"
#include "ops/elementwise/formula.h"

namespace tw::model {

using elementwise::Formula;

// The inputs broadcast together. The formula is made from nodes that their own rules have checked.
struct Fused {
  static constexpr char kName[] = "fused";
  Formula formula;

  Type infer(Operands &operands) const;
  bool operator==(const Fused &) const = default;
};

// Rotary position embedding: (a, b) * cos + (-b, a) * sin, for the halves a and b of each row of x.
// The inputs x, cos and sin are float32, and have one shape.
struct Rotary {
  static constexpr char kName[] = "rotary";
  static constexpr int kRank = 4;

  Type infer(Operands &operands) const;
  bool operator==(const Rotary &) const = default;
};

// Returns the instruction that computes `x`, an Elementwise or a Cast, from values 0, 1 and 2.
Formula::Instruction instruction_of(Value x);

}  // namespace tw::model
