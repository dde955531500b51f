// Computes only the rows that are used, where a model keeps one token of a sequence. The slice
// moves up through each operation that treats rows separately and has no other use. In attention it
// picks the queries, so a decoder's last layer computes only keys and values for the other tokens.
#include "model/graph/primitives/attention.h"
#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/products.h"
#include "model/graph/primitives/reduction.h"
#include "model/graph/primitives/views.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

// A slice moves up by at most kMostDepth nodes in a round. It stops at a value that has several
// uses, and goes on in the next round if all of those have become the same slice.
constexpr int kMostDepth = 16, kMostRounds = 8;

Shape rows_of(Value x) { return {x.shape().begin(), x.shape().end() - 1}; }

bool is_one_row(Value x) { return x.ndim() == 0 || count_of(rows_of(x)) == 1; }

// The slice `op` of rows that are arranged in the shape `rows`.
struct Picker {
  Slice op;
  Shape rows;

  // `x` has as many rows, in any shape.
  Value pick(Value x, int depth) const {
    if (const Value picked = depth < kMostDepth ? recompute(x, depth + 1) : Value()) return picked;
    Shape shape = rows;
    shape.push_back(x.size(-1));
    return x.graph().add(op, {reshape(x, shape)});
  }

  // Returns an absent Value if `x` has to be computed in full.
  Value recompute(Value x, int depth) const {
    if (x.uses() != 1 || x.node().is_constant) return {};
    std::vector<Value> inputs = x.node().inputs;
    if (x.as<Reshape>()) {
      if (const Value picked = pick_queries(x)) return picked;
      const bool keeps_rows = inputs[0].ndim() > 1 && inputs[0].size(-1) == x.size(-1) &&
                              count_of(rows_of(inputs[0])) == count_of(rows);
      return keeps_rows ? recompute(inputs[0], depth) : Value();
    }
    if (const auto *part = x.as<Slice>(); part && part->dim == x.dim(-1)) {
      return slice(pick(inputs[0], depth), -1, part->start, part->count, part->step);
    }
    if (x.as<MatMul>() && inputs[1].ndim() == 2) {
      inputs[0] = pick(inputs[0], depth);
      if (x.input(kResidualInput)) inputs[kResidualInput] = pick(inputs[kResidualInput], depth);
      return x.graph().add_like(x, inputs);
    }

    const auto *norm = x.as<Normalize>();
    const bool is_rowwise =
        x.as<Elementwise>() || x.as<Cast>() || (norm && norm->dims == std::vector{x.dim(-1)});
    if (!is_rowwise || is_one_row(x)) return {};
    for (const Value input : inputs) {
      if (input && !is_one_row(input) && rows_of(input) != rows_of(x)) return {};
    }
    for (Value &input : inputs) {
      if (!input || input.ndim() == 0) continue;
      input = is_one_row(input) ? flatten(input) : pick(input, depth);
    }
    if (!norm) return x.graph().add_like(x, inputs);
    Normalize moved = *norm;
    moved.dims = {static_cast<int>(rows.size())};
    return x.graph().add(moved, inputs);
  }

  // Matches a Reshape `x` that merges the heads of attention's result, which may have been rounded.
  Value pick_queries(Value x) const {
    constexpr int kQueryDim = 2;
    constexpr size_t kKeys = 1, kValues = 2;
    const Value by_token = x.input(0);
    const auto *order = by_token.as<Permute>();
    if (!order || order->order != std::vector{0, 2, 1, 3} || by_token.uses() != 1) return {};
    if (op.dim != 1 || rows != Shape{by_token.size(0), by_token.size(1)}) return {};
    Value attention = by_token.input(0);
    while (attention.uses() == 1 &&
           (attention.as<Reshape>() || (attention.as<Cast>() && attention.dtype() == x.dtype()))) {
      attention = attention.input(0);
    }
    if (!attention.as<Attention>() || attention.uses() != 1) return {};
    if (attention.shape() != by_token.input(0).shape()) return {};

    std::vector<Value> inputs = attention.node().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i == kKeys || i == kValues || !inputs[i] || (i > 0 && inputs[i].size(kQueryDim) == 1))
        continue;
      inputs[i] = x.graph().add(Slice{kQueryDim, op.start, op.count, op.step}, {inputs[i]});
    }
    const Value picked = cast(x.graph().add_like(attention, inputs), x.dtype());
    return reshape(permute(picked, order->order), {rows[0], op.count, x.size(-1)});
  }
};

Value pick_rows_of(Value y) {
  const auto *op = y.as<Slice>();
  // Slicing the operands of a large part can cost more in copies than it saves.
  if (!op || op->dim == y.dim(-1)) return {};
  if (!op->count.constant() && op->count.bounds().high > 1) return {};
  const Value x = y.input(0);
  if (always(less(x.size(op->dim), 2 * op->count))) return {};
  return Picker{*op, rows_of(x)}.recompute(x, 0);
}

}  // namespace

void pick_rows_early(Graph &graph) {
  for (int round = 0; round < kMostRounds && rewrite(graph, pick_rows_of); ++round) {
  }
}

}  // namespace tw::model
