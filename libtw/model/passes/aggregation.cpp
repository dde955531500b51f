// Sums gathered rows straight into their places, so that a row for each edge of a graph, or for
// each entry of an embedding bag, is never stored.
#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/views.h"
#include "model/graph/progression.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

// Returns the vector of rows that a Gather or a Scatter selects, if it selects whole rows. Its
// indices start at input `first`. torch.scatter_add() spells that with an index that is expanded
// along the row, beside the positions in each of the row's dimensions.
Value whole_rows(Value value, size_t first) {
  const Value x = value.input(0), index = value.input(first);
  const int ndim = static_cast<int>(value.node().inputs.size() - first);
  if (index.ndim() != ndim) return {};
  const Value rows = index.as<Expand>() && ndim > 1 ? index.input(0) : index;
  for (int dim = 1; dim < ndim; ++dim) {
    const Value other = value.input(first + dim);
    if (other.ndim() != ndim) return {};
    Shape steps(ndim), shape(ndim, 1);
    steps[dim] = x.size(dim) != 1;
    shape[dim] = x.size(dim);
    const std::optional<Progression> found = as_progression(other, ndim);
    if (!found || found->start != 0 || found->steps != steps || other.shape() != shape) return {};
    if (rows.size(dim) != 1 || (index.size(dim) != 1 && index.size(dim) != x.size(dim))) return {};
  }
  return rows.size(0) == index.size(0) ? reshape(rows, {rows.size(0)}) : Value();
}

// `weights` may be absent.
Value as_aggregate(Value value, Value gathered, Value weights) {
  const auto *read = gathered.as<Gather>();
  if (!read || gathered.uses() > 1 || gathered.shape() != value.input(1).shape()) return {};
  const Value x = value.input(0), table = gathered.input(0);
  if (table.as<Packed>()) return {};  // an Aggregate would need a copy of the table in float32
  const Value sources = whole_rows(gathered, 1), targets = whole_rows(value, 2);
  if (!sources || !targets || sources.shape() != targets.shape() || x.ndim() != table.ndim() ||
      !std::equal(x.shape().begin() + 1, x.shape().end(), table.shape().begin() + 1)) {
    return {};
  }
  // The weights vary along the first dimensions, up to `split`, and are the same along the others.
  int split = 1;
  if (weights) {
    weights = with_rank(weights, x.ndim());
    while (split < x.ndim() && weights.size(split) == x.size(split)) ++split;
  }
  const Size heads = count_of(Shape(x.shape().begin() + 1, x.shape().begin() + split));
  const Size width = count_of(Shape(x.shape().begin() + split, x.shape().end()));
  if (weights) {
    Shape wanted = gathered.shape();
    std::fill(wanted.begin() + split, wanted.end(), 1);
    if (weights.shape() != wanted || width == 1) return {};
    weights = reshape(weights, {sources.size(0), heads});
  }
  const auto by_heads = [&](Value rows) { return reshape(rows, {rows.size(0), heads, width}); };
  return value.graph().add(Aggregate{read->wraps, value.as<Scatter>()->wraps},
                           {by_heads(x), by_heads(table), sources, targets, weights});
}

}  // namespace

void fuse_aggregation(Graph &graph) {
  rewrite(graph, [](Value value) {
    const auto *op = value.as<Scatter>();
    if (!op || op->combine != Combine::Sum || value.dtype() != TW_FLOAT32) return Value();
    const Value values = value.input(1);
    const auto *product = values.as<Elementwise>();
    if (!product) return as_aggregate(value, values, {});
    if (product->function != Function::Multiply || values.uses() > 1) return Value();
    const Value found = as_aggregate(value, values.input(0), values.input(1));
    return found ? found : as_aggregate(value, values.input(1), values.input(0));
  });
}

}  // namespace tw::model
