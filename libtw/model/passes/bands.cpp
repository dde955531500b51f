// Keeps memory linear in the sequence where a model computes a value for each pair of tokens, such
// as a position bias, or scores that fused attention can't take in. The first value that is no
// longer square is computed in a loop over bands of tokens, from the same bands of the squares. A
// short sequence keeps the whole squares, which layers can share.
#include "model/graph/primitives/bands.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "model/graph/primitives/attention.h"
#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/products.h"
#include "model/graph/primitives/sorting.h"
#include "model/graph/primitives/views.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

constexpr int64_t kLongestWhole = 4 * kBandSize;
// These bound the nodes in one loop, and the loops of a graph.
constexpr int kMostNodes = 256, kMostLoops = 1024;

using Nodes = std::unordered_set<const Node *>;

// Whether another dimension of `x` grows whenever `dim` does.
bool is_paired(Value x, int dim) {
  const Size size = x.size(dim);
  if (size.bounds().high <= kLongestWhole || size.constant()) return false;
  for (int other = 0; other < x.ndim(); ++other) {
    if (other == dim || x.size(other).constant()) continue;
    if (x.size(other) == size) return true;
    const std::optional<Affine> ours = as_affine(size), theirs = as_affine(x.size(other));
    if (ours && theirs && ours->symbol == theirs->symbol) return true;
  }
  return false;
}

bool is_square(Value x) {
  for (int dim = 0; x && dim < x.ndim(); ++dim) {
    if (is_paired(x, dim)) return true;
  }
  return false;
}

// The dimension of an input that a band of the result comes from, or one of these.
constexpr int kWhole = -1, kImpossible = -2;

int broadcast_dim(Value input, int dim, int ndim) {
  const int own = dim - (ndim - input.ndim());
  return own < 0 || input.size(own) == 1 ? kWhole : own;
}

int reshaped_dim(Value x, int dim) {
  const Value from = x.input(0);
  const Size outer = count_of({x.shape().begin(), x.shape().begin() + dim});
  Size before = 1;
  for (int own = 0; own < from.ndim(); before = before * from.size(own++)) {
    if (before == outer && from.size(own) == x.size(dim)) return own;
  }
  return kImpossible;
}

int gathered_dim(Value x, int dim, size_t index) {
  const int indexed = static_cast<int>(x.node().inputs.size()) - 1;
  const int index_dims = x.ndim() - (x.input(0).ndim() - indexed);
  if (dim >= index_dims) return index == 0 ? dim - index_dims + indexed : kWhole;
  return index == 0 ? kWhole : broadcast_dim(x.input(index), dim, index_dims);
}

// Whether `x` only asks for its input in C order.
bool is_dense_copy(Value x) {
  const auto *op = x.as<Strided>();
  return op && x.shape() == x.input(0).shape() && op->offset == 0 &&
         op->strides == c_strides(x.shape());
}

// Says what a band of `x` along `dim` needs of input number `index`.
int source_dim(Value x, int dim, size_t index) {
  const int ndim = x.ndim(), aligned = broadcast_dim(x.input(index), dim, ndim);
  const auto unless = [&](bool mixes_positions) { return mixes_positions ? kImpossible : aligned; };
  const auto is_in = [&](const std::vector<int> &dims) {
    return std::ranges::count(dims, dim) > 0;
  };
  if (x.as<Elementwise>() || x.as<Cast>() || x.as<Expand>()) return aligned;
  if (is_dense_copy(x)) return dim;
  if (x.as<Reshape>()) return reshaped_dim(x, dim);
  if (x.as<Gather>()) return gathered_dim(x, dim, index);
  if (const auto *op = x.as<Permute>()) return op->order[dim];
  if (const auto *op = x.as<Slice>()) return unless(op->dim == dim);
  if (const auto *op = x.as<Concatenate>()) return unless(op->dim == dim);
  if (const auto *op = x.as<Overwrite>()) return unless(op->dim == dim);
  if (const auto *op = x.as<Pad>()) return unless(op->before[dim] != 0 || op->after[dim] != 0);
  if (const auto *op = x.as<Softmax>()) return unless(op->dim == dim);
  if (const auto *op = x.as<Argsort>()) return unless(op->dim == dim);
  if (const auto *op = x.as<Scan>()) return unless(op->dim == dim);
  if (const auto *op = x.as<Reduce>()) return unless(is_in(op->dims));
  if (const auto *op = x.as<Normalize>()) return unless(is_in(op->dims));
  if (x.as<MatMul>()) {
    const bool is_depth = (index == 0 && dim == ndim - 1) || (index == 1 && dim == ndim - 2);
    return is_depth ? kWhole : aligned;
  }
  if (x.as<Attention>() && dim == 2) return index == 1 || index == 2 ? kWhole : aligned;
  return kImpossible;
}

// The loop that computes one value.
class Loop {
 public:
  Loop(Value result, int dim, const Nodes &kept) : result_(result), dim_(dim), kept_(kept) {
    if (can_split(result, dim)) survey(result, dim);
  }

  // Whether the loop spares a square that would take memory of its own.
  bool is_worthwhile() const { return spares_a_square_; }

  Value build(size_t number) {
    Graph &graph = result_.graph();
    start_ = graph.add(BandStart{result_.size(dim_), number}, reads_);
    return graph.add(JoinBands{dim_}, {start_, band_of(result_, dim_)});
  }

 private:
  static bool can_split(Value x, int dim) {
    const std::vector<Value> &inputs = x.node().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && source_dim(x, dim, i) == kImpossible) return false;
    }
    return !inputs.empty();
  }

  // Takes `x` into the loop, and finds which of its inputs follow it.
  void survey(Value x, int dim) {
    if (!inside_.try_emplace({x.node().number, dim}).second) return;
    spares_a_square_ |= !is_view(x) && is_paired(x, dim);
    for (size_t i = 0; i < x.node().inputs.size(); ++i) {
      const Value input = x.input(i);
      if (!input || input.node().is_constant) continue;
      const int from = source_dim(x, dim, i);
      if (from != kWhole && is_square(input) && !kept_.contains(&input.node()) &&
          inside_.size() < kMostNodes && can_split(input, from)) {
        survey(input, from);
      } else if (std::ranges::count(reads_, input) == 0) {
        reads_.push_back(input);
      }
    }
  }

  Value band_of(Value x, int dim) {
    if (dim == kWhole) return x;
    const auto known = inside_.find({x.node().number, dim});
    if (known == inside_.end()) return x.graph().add(Band{dim}, {start_, x});
    if (known->second) return known->second;
    std::vector<Value> inputs = x.node().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) inputs[i] = band_of(inputs[i], source_dim(x, dim, i));
    }
    Shape shape = x.shape();
    shape[dim] = kBandSize;
    const bool is_reshape = x.as<Reshape>() || x.as<Strided>();
    return known->second = is_reshape       ? reshape(inputs[0], shape)
                           : x.as<Expand>() ? expand(inputs[0], shape)
                                            : x.graph().add_like(x, inputs);
  }

  const Value result_;
  const int dim_;
  const Nodes &kept_;
  // The band of each value that the loop computes, by the node's number and the dimension.
  std::map<std::pair<size_t, int>, Value> inside_;
  std::vector<Value> reads_;
  Value start_;
  bool spares_a_square_ = false;
};

// The squares that the program returns, and those that they are made of.
Nodes squares_in_results(Graph &graph) {
  Nodes found;
  std::vector<Value> pending;
  graph.for_each_root([&](Value root) { pending.push_back(root); });
  while (!pending.empty()) {
    const Value x = pending.back();
    pending.pop_back();
    if (!is_square(x) || !found.insert(&x.node()).second) continue;
    pending.insert(pending.end(), x.node().inputs.begin(), x.node().inputs.end());
  }
  return found;
}

}  // namespace

void compute_squares_in_bands(Graph &graph) {
  const Nodes kept = squares_in_results(graph);
  size_t loops = 0;
  rewrite(graph, [&](Value x) -> Value {
    if (loops == kMostLoops) return {};
    if (std::ranges::none_of(x.node().inputs, is_square) || is_square(x)) return {};
    for (int dim = 0; dim < x.ndim(); ++dim) {
      if (x.size(dim).constant()) continue;
      Loop loop(x, dim, kept);
      if (!loop.is_worthwhile()) continue;
      return choose(at_most(x.size(dim), kLongestWhole), x, loop.build(loops++));
    }
    return {};
  });
}

}  // namespace tw::model
