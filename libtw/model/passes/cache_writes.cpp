#include "model/passes/cache_writes.h"

#include <numeric>

#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/views.h"

namespace tw::model {
namespace {

// Returns the value under the Permutes of `x`. `dims` has dimensions of `x`, and gets the same
// dimensions of the result.
Value unpermuted(Value x, std::vector<int> &dims) {
  for (; const auto *op = x.as<Permute>(); x = x.input(0)) {
    for (int &dim : dims) dim = op->order[dim];
  }
  return x;
}

struct Write {
  int dim;
  Value positions;
};

// Matches an update that is one Scatter or Overwrite of the buffer itself.
std::optional<Write> write_of(const Graph::Variable &buffer) {
  std::vector<int> in_place(buffer.value.ndim());
  std::iota(in_place.begin(), in_place.end(), 0);
  std::vector<int> in_write = in_place;
  const Value write = unpermuted(buffer.update, in_write);
  if (!write.as<Scatter>() && !write.as<Overwrite>()) return std::nullopt;
  std::vector<int> in_buffer = in_write;
  if (unpermuted(write.input(0), in_buffer) != buffer.value || in_buffer != in_place) {
    return std::nullopt;
  }
  // Another reader of the old elements might be given their memory, and write elsewhere in it.
  for (Value x = write; x != buffer.value; x = x.input(0)) {
    if (x.input(0).uses() != 1) return std::nullopt;
  }
  const auto along = [&](size_t dim, Value positions) {
    return Write{static_cast<int>(std::ranges::find(in_write, dim) - in_write.begin()), positions};
  };

  if (const auto *op = write.as<Overwrite>()) {
    Graph &graph = write.graph();
    const Value steps = iota(graph, write.input(1).size(op->dim)) * from_size(graph, op->step);
    return along(op->dim, steps + from_size(graph, op->start));
  }
  // Of several indices, the one for the longest dimension says the most.
  constexpr size_t kFirstIndex = 2;
  const auto indexed = std::span(write.shape()).first(write.node().inputs.size() - kFirstIndex);
  const auto longest = std::ranges::max_element(indexed, {}, &Size::constant);
  if (longest == indexed.end()) return std::nullopt;
  const size_t dim = longest - indexed.begin();
  return along(dim, write.input(kFirstIndex + dim));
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

std::vector<std::optional<CacheWrites>> record_cache_writes(Graph &graph) {
  graph.sort();
  std::vector<std::optional<CacheWrites>> found(graph.state.size());
  std::unordered_map<const Node *, size_t> records;  // by the positions, which layers share
  for (size_t i = 0; i < found.size(); ++i) {
    if (!graph.state[i].update) continue;
    graph.enter(graph.state[i].update.node().site);
    const std::optional<Write> write = write_of(graph.state[i]);
    if (!write) continue;
    const auto [record, is_new] = records.try_emplace(&write->positions.node());
    if (is_new) record->second = add_record(graph, write->positions);
    found[i] = {write->dim, record->second};
  }
  return found;
}

}  // namespace tw::model
