#include "model/passes/cache_writes.h"

#include <algorithm>

#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/views.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

constexpr size_t kFirstIndex = 2;  // among the inputs of a Scatter

// The dimensions of `x` whose size isn't the constant 1.
std::vector<int> long_dims(Value x) {
  std::vector<int> dims;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (x.size(dim) != 1) dims.push_back(dim);
  }
  return dims;
}

// Returns the input of `x` if `x` only permutes it, or adds or removes dimensions of size 1. `dims`
// has long dimensions of `x`, and then gets the same dimensions of the input.
Value rearranged_from(Value x, std::vector<int> &dims) {
  if (const auto *op = x.as<Permute>()) {
    for (int &dim : dims) dim = op->order[dim];
    return x.input(0);
  }
  if (!x.as<Reshape>()) return {};
  const std::vector<int> ours = long_dims(x), theirs = long_dims(x.input(0));
  const auto is_same = [&](int a, int b) { return x.size(a) == x.input(0).size(b); };
  if (!std::ranges::equal(ours, theirs, is_same)) return {};
  for (int &dim : dims) dim = theirs[std::ranges::find(ours, dim) - ours.begin()];
  return x.input(0);
}

Value unarranged(Value x, std::vector<int> &dims) {
  while (const Value from = rearranged_from(x, dims)) x = from;
  return x;
}

bool is_write(Value x) { return x.as<Scatter>() || x.as<Overwrite>(); }

// The positions that an Overwrite replaces.
Value positions_of(Value write) {
  const Overwrite &op = *write.as<Overwrite>();
  Graph &graph = write.graph();
  return iota(graph, write.input(1).size(op.dim)) * from_size(graph, op.step) +
         from_size(graph, op.start);
}

// Returns `write` on element `index` along the first dimension of `stack`.
Value write_within(Value stack, Value index, Value write) {
  if (const auto *op = write.as<Scatter>()) {
    std::vector<Value> indices = {index};
    const std::vector<Value> &inputs = write.node().inputs;
    indices.insert(indices.end(), inputs.begin() + kFirstIndex, inputs.end());
    return scatter(stack, write.input(1), indices, *op);
  }
  const int dim = write.as<Overwrite>()->dim;
  const Value written = scatter(move_dim(stack, dim + 1, 1), move_dim(write.input(1), dim, 0),
                                {index, positions_of(write)}, {.wraps = false});
  return move_dim(written, 1, dim + 1);
}

// Matches `x[i] = y`, where y is x[i] after a write.
Value write_through(Value value) {
  const auto *op = value.as<Overwrite>();
  if (!op || !op->start.constant() || value.input(1).size(op->dim) != 1) return {};
  const Value x = value.input(0), part = value.input(1);
  const std::vector<int> dims = long_dims(part);
  std::vector<int> in_write = dims;
  Value write = part;
  while (write && write.uses() == 1 && !is_write(write)) write = rearranged_from(write, in_write);
  if (!write || write.uses() != 1 || write.ndim() >= TW_MAX_DIMS) return {};
  std::vector<int> in_source = in_write;
  const Value source = unarranged(write.input(0), in_source);
  const auto *taken = source.as<Slice>();
  if (!taken || source.input(0) != x || in_source != dims || source.shape() != part.shape() ||
      taken->dim != op->dim || taken->start != op->start) {
    return {};
  }

  // The stack has the sliced dimension first, and then the dimensions of the write.
  std::vector<int> order = {op->dim};
  for (const int dim : long_dims(write)) {
    order.push_back(dims[std::ranges::find(in_write, dim) - in_write.begin()]);
  }
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (std::ranges::count(order, dim) == 0) order.push_back(dim);
  }
  std::vector<int> inverse(order.size());
  for (int i = 0; const int dim : order) inverse[dim] = i++;
  Shape shape = write.shape();
  shape.insert(shape.begin(), x.size(op->dim));
  const Value permuted = permute(x, order), index = from_size(x.graph(), op->start);
  const Value written = write_within(reshape(permuted, shape), index, write);
  return permute(reshape(written, permuted.shape()), inverse);
}

// Counts the nodes that might change each value's memory in place, or hand it on to such a node.
std::vector<int> count_writers(Graph &graph) {
  std::vector<int> writers(graph.node_count());
  const auto count = [&](Value x) {
    while (is_view(x)) x = x.input(0);
    ++writers[x.node().number];
  };
  for (const Value value : graph.sort()) {
    if (is_write(value) || value.as<Aggregate>() || value.as<Choose>()) count(value.input(0));
    if (value.as<Choose>()) count(value.input(1));
  }
  return writers;
}

struct Positions {
  int dim;
  Value indices;

  bool operator==(const Positions &) const = default;
};

Positions positions_in(Value write) {
  if (const auto *op = write.as<Overwrite>()) return {op->dim, positions_of(write)};
  // Of several indices, the one for the longest dimension says the most.
  const auto indexed = std::span(write.shape()).first(write.node().inputs.size() - kFirstIndex);
  const auto dim = std::ranges::max_element(indexed, {}, &Size::constant) - indexed.begin();
  return {static_cast<int>(dim), write.input(kFirstIndex + dim)};
}

// Matches an update that is a series of writes to the same positions of the buffer itself.
std::optional<Positions> positions_in(const Graph::Variable &buffer, std::span<const int> writers) {
  const std::vector<int> dims = long_dims(buffer.value);
  std::vector<int> in_value = dims;
  std::optional<Positions> found;
  Value value = unarranged(buffer.update, in_value);
  while (is_write(value)) {
    Positions positions = positions_in(value);
    const auto place = std::ranges::find(in_value, positions.dim);
    if (place == in_value.end()) return std::nullopt;
    positions.dim = dims[place - in_value.begin()];
    if (found && found != positions) return std::nullopt;
    found = positions;
    value = unarranged(value.input(0), in_value);
    if (writers[value.node().number] != 1) return std::nullopt;
  }
  return value == buffer.value && in_value == dims ? found : std::nullopt;
}

size_t add_record(Graph &graph, Value positions) {
  const auto extreme = [all = reshape(positions, {count_of(positions.shape())})](Combine combine,
                                                                                 int64_t if_none) {
    return reduce(combine, pad(all, {1}, {0}, if_none), {0});
  };
  const Value before = add_state(graph, "positions", full(graph, {2}, int64_t{0}, TW_INT64));
  const Value range =
      concatenate({extreme(Combine::Minimum, INT64_MAX), extreme(Combine::Maximum, -1)}, 0);
  // An Overwrite works in place, whereas any other update is stored only at the end of a run.
  graph.state.back().update = graph.add(Overwrite{0, 0, 1}, {before, range});
  graph.effects.push_back({graph.state.back().update, 1});
  return graph.state.size() - 1;
}

}  // namespace

// A write through `x[i]` is lowered as a changed copy of x[i], which then replaces it. One Scatter
// does the same in place, so a tensor that stacks the caches of all layers is never copied.
void write_through_slices(Graph &graph) { rewrite(graph, write_through); }

std::vector<std::optional<CacheWrites>> record_cache_writes(Graph &graph) {
  const std::vector<int> writers = count_writers(graph);
  std::vector<std::optional<CacheWrites>> found(graph.state.size());
  std::unordered_map<const Node *, size_t> records;  // by the positions, which layers share
  for (size_t i = 0; i < found.size(); ++i) {
    if (!graph.state[i].update) continue;
    graph.enter(graph.state[i].update.node().site);
    const std::optional<Positions> write = positions_in(graph.state[i], writers);
    if (!write) continue;
    const auto [record, is_new] = records.try_emplace(&write->indices.node());
    if (is_new) record->second = add_record(graph, write->indices);
    found[i] = {write->dim, record->second};
  }
  return found;
}

}  // namespace tw::model
