// Decides which weights are held as codes, and which are one copy for a lookup and a product, and
// puts a Packed node around each. It runs before the other passes, and also when they are off.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/products.h"
#include "model/graph/primitives/views.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"
#include "ops/gemm/requantizing.h"

namespace tw::model {
namespace {

// A matrix with fewer rows or columns would be mostly padding as codes. Such matrices are also the
// ones that errors hurt most, such as classifiers and the routers of experts.
constexpr int64_t kNarrowestPacked = 16;
// A table with fewer rows holds positions or types rather than words, and is too small a part of a
// model to be worth the error of 4 bits.
constexpr int64_t kSmallestVocabulary = 8192;
// The errors of an output head go straight into the logits.
constexpr int kLeastBitsOfHead = 6;
// Each matrix of a stack is packed and multiplied by itself, which would be slow for more than
// this.
constexpr int64_t kMostMatrices = 4096;

using Nodes = std::unordered_set<const Node *>;

bool can_pack(Value rows) {
  if (!rows.node().is_constant || rows.ndim() < 2 || !is_float32_or_half(rows.dtype()))
    return false;
  const int64_t matrices = *count_of({rows.shape().begin(), rows.shape().end() - 2}).constant();
  return matrices >= 1 && matrices <= kMostMatrices &&
         always(at_most(kNarrowestPacked, min(rows.size(-2), rows.size(-1))));
}

Value transposed(Value x) { return transpose(x, -2, -1); }

// If `y` looks up entries of a constant of this rank by indices that vary, returns the constant.
Value looked_up(Value y, int ndim) {
  if (!y.as<Gather>() || y.node().is_constant || y.input(2)) return {};
  return y.input(0).node().is_constant && y.input(0).ndim() == ndim ? y.input(0) : Value();
}

// If `y` is a product by a constant, returns that with a row for each output.
Value layer_of(Value y) {
  const bool is_layer = y.as<MatMul>() && !y.node().is_constant && y.input(1).node().is_constant;
  return is_layer ? transposed(y.input(1)) : Value();
}

class Packer {
 public:
  Packer(Graph &graph, std::span<const Value> parameters, int bits) : bits_(bits) {
    for (const Value parameter : parameters) {
      if (parameter.ndim() >= 2) learned_.insert(&parameter.node());
    }
    const std::vector<Value> order = graph.sort();
    std::unordered_set<int64_t> table_sizes;
    for (const Value y : order) {
      if (y.node().is_constant && is_from_learned(y)) learned_.insert(&y.node());
      if (const Value rows = layer_of(y)) layers_.insert(&rows.node());
      if (const Value table = looked_up(y, 2)) {
        tables_.insert(&table.node());
        table_sizes.insert(*table.size(0).constant());
      }
    }
    // An output head scores each word that the model can look up, and no other layer follows it.
    Nodes followed;
    for (const Value y : std::views::reverse(order)) {
      const Value rows = layer_of(y);
      const bool is_followed = followed.contains(&y.node());
      if (rows && !is_followed && table_sizes.contains(*rows.size(-2).constant())) {
        heads_.insert(&rows.node());
      }
      for (const Value input : y.node().inputs) {
        if (input && (rows || is_followed)) followed.insert(&input.node());
      }
    }
  }

  Value rewritten(Value y) const {
    if (const Value table = looked_up(y, 2)) {
      const Value rows = packed(table);
      return rows ? y.graph().add_like(y, {rows, y.input(1)}) : Value();
    }
    if (!y.as<MatMul>() || y.node().is_constant) return {};
    const Value a = y.input(0), b = y.input(1), bias = y.input(kBiasInput);
    if (const Value rows = b.node().is_constant ? packed(transposed(b)) : packed_experts(b, true)) {
      return y.graph().add_like(y, {a, transposed(rows), bias});
    }
    // Only the second operand of a MatMul is packed, so W @ x becomes (x.T @ W.T).T.
    const Value rows = bias ? Value() : stored_codes(a) ? packed(a) : packed_experts(a, false);
    return rows ? transposed(y.graph().add_like(y, {transposed(b), transposed(rows)})) : Value();
  }

 private:
  bool is_from_learned(Value y) const {
    return std::ranges::any_of(y.node().inputs,
                               [&](Value x) { return x && learned_.contains(&x.node()); });
  }

  // Masks, Fourier bases and the like are buffers or are computed, and are never quantized. Nor is
  // a stack that is computed from parameters, such as the keys of learned queries.
  bool is_layer_weight(Value rows) const {
    const Value source = rows.as<Permute>() ? rows.input(0) : rows;
    return learned_.contains(&source.node()) && (rows.ndim() == 2 || !stored_rows(rows).empty());
  }

  // Returns 0 for a weight that isn't to be quantized.
  int bits_for(Value rows) const {
    if (!bits_ || !is_layer_weight(rows)) return 0;
    if (tables_.contains(&rows.node()) && always(less(rows.size(0), kSmallestVocabulary))) return 8;
    return heads_.contains(&rows.node()) ? std::max(bits_, kLeastBitsOfHead) : bits_;
  }

  // These return an absent Value for a weight that is left as it is.

  Value packed(Value rows) const {
    if (!can_pack(rows)) return {};
    const Quantized codes = stored_codes(rows);
    const int bits = bits_for(rows);
    const bool rounds = bits && !(codes && gemm::satisfies(codes->coding(), bits));
    const bool is_tied = tables_.contains(&rows.node()) && layers_.contains(&rows.node());
    return rounds || codes || is_tied ? rows.graph().add(Packed{rounds ? bits : 0}, {rows})
                                      : Value();
  }

  // `x` may be the matrices that a router picks from a stack. The result has a row for each output.
  Value packed_experts(Value x, bool is_transposed) const {
    if (const Value source = transposed_from(x)) return packed_experts(source, !is_transposed);
    const Value stack = looked_up(x, 3);
    const Value rows = stack ? packed(is_transposed ? transposed(stack) : stack) : Value();
    return rows ? x.graph().add_like(x, {rows, x.input(1)}) : Value();
  }

  const int bits_;  // that the caller asks for, or 0
  Nodes learned_;   // the matrices among the parameters, and the constants that come from them
  Nodes tables_, layers_, heads_;
};

}  // namespace

void pack_weights(Graph &graph, std::span<const Value> parameters, tw_dtype quantize) {
  const Packer packer(graph, parameters, quantize == TW_INT4 ? 4 : quantize == TW_INT8 ? 8 : 0);
  rewrite(graph, [&](Value y) { return packer.rewritten(y); });
}

}  // namespace tw::model
