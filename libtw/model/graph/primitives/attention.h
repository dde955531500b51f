// Scaled dot-product attention.
#pragma once

#include "model/graph/graph.h"
#include "ops/attention/scoring.h"

namespace tw::model {

using attention::Scoring;

// The inputs are those of AttentionInputs, in its order, and each has four dimensions. The number
// of groups divides that of heads, and adjacent heads form a group. The result is (batch, heads,
// queries, value size), in the dtype of q.
struct Attention {
  static constexpr char kName[] = "attention";
  Scoring scoring;

  Type infer(Operands &operands) const;
  bool operator==(const Attention &) const = default;
};

struct AttentionInputs {
  // The inputs of an Attention node.
  static AttentionInputs of(Value attention);

  Value q;  // (batch, heads, queries, size), float32 or float64
  Value k;  // (batch, groups, keys, size), of a dtype whose working dtype is that of q
  Value v;  // (batch, groups, keys, value size), as k

  // These four are optional, and broadcast. A key is visible if `mask` is true for it, and its
  // index is at least `begin` and less than `end`.
  Value mask{};   // (batch, heads, queries, keys), bool
  Value bias{};   // (batch, heads, queries, keys), of the dtype of q
  Value begin{};  // (batch, heads, queries, 1), int64
  Value end{};    // as `begin`
};

inline bool absorbs_scores(double term) { return term <= attention::kAbsorbingTerm; }

// Takes inputs of any rank from 2 on. The dimensions before the heads broadcast, and so does a
// single head. The result has the working dtype.
Value attend(AttentionInputs inputs, Scoring scoring);

}  // namespace tw::model
