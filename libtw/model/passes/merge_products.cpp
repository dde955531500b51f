// Turns products of one input by several weights, such as Q, K and V, into one wider product. That
// reads or quantizes the input once, and makes the threads meet once.
#include <algorithm>
#include <map>
#include <ranges>

#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/products.h"
#include "model/graph/primitives/views.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

// Joining weights of floats costs a copy of them at load time. Beyond this many elements in one
// weight, what a product saves is too small a share of its time to be worth that.
constexpr int64_t kMostElements = 1 << 19;
constexpr size_t kMostMerged = 8;

using Group = std::vector<Value>;

// The branches of a graph's Choose nodes, as a tree whose root is what every run computes.
class Branches {
 public:
  Branches(Graph &graph, std::span<const Value> order) : of_node_(graph.node_count(), kUnused) {
    for (const auto &[value, when] : graph.effects) add_use(value, within(0, when));
    graph.for_each_root([&](Value root) {
      if (!root.as<Check>() && !root.as<ReadSize>()) add_use(root, 0);
    });
    for (const Value y : std::views::reverse(order)) {
      if (const auto *op = y.as<Choose>()) {
        add_use(y.input(0), within(of(y), op->condition));
        add_use(y.input(1), within(of(y), negation(op->condition)));
        continue;
      }
      for (const Value input : y.node().inputs) {
        if (input) add_use(input, of(y));
      }
    }
  }

  // The innermost branch that holds all the uses of `value`.
  int of(Value value) const { return of_node_[value.node().number]; }

 private:
  static constexpr int kUnused = -1;

  int within(int parent, Size condition) {
    if (condition.constant()) return parent;
    const auto [child, is_new] =
        children_.try_emplace({parent, condition.expression()}, static_cast<int>(parents_.size()));
    if (is_new) parents_.push_back(parent);
    return child->second;
  }

  // A branch has a higher number than its parent.
  void add_use(Value value, int branch) {
    int &known = of_node_[value.node().number];
    if (known == kUnused) known = branch;
    while (known != branch) {
      int &inner = known > branch ? known : branch;
      inner = parents_[inner];
    }
  }

  std::vector<int> of_node_, parents_ = {0};
  std::map<std::pair<int, const Expression *>, int> children_;
};

// The weight of a product, with a row for each output.
Value rows_of(Value y) { return transpose(y.input(1), 0, 1); }

bool is_candidate(Value y) {
  if (!y.as<MatMul>() || y.node().is_constant || y.input(kResidualInput)) return false;
  const Value weight = y.input(1), bias = y.input(kBiasInput);
  if (!weight.node().is_constant || weight.ndim() != 2 || (bias && !bias.node().is_constant))
    return false;
  // A weight that other nodes share is packed once for all of them.
  if (weight.uses() != 1) return false;
  if (const Value rows = rows_of(y); rows.as<Packed>()) return rows.uses() == 1;
  return always(at_most(count_of(weight.shape()), kMostElements));
}

// The weights must be held alike: as floats, rounded to the same bits, or as codes of one coding.
bool can_merge(Value y, Value z) {
  if (*y.as<MatMul>() != *z.as<MatMul>() || y.input(1).size(0) != z.input(1).size(0)) return false;
  const Value a = rows_of(y), b = rows_of(z);
  if (!a.as<Packed>() || !b.as<Packed>()) return !a.as<Packed>() && !b.as<Packed>();
  if (*a.as<Packed>() != *b.as<Packed>()) return false;
  return a.as<Packed>()->bits || stored_codes(concatenate({a.input(0), b.input(0)}, 0));
}

Value merged(const Group &products) {
  const Value first = products[0];
  const bool is_packed = rows_of(first).as<Packed>() != nullptr;
  std::vector<Value> weights, biases;
  bool has_bias = false;
  for (const Value y : products) {
    const Value bias = y.input(kBiasInput);
    weights.push_back(is_packed ? rows_of(y).input(0) : rows_of(y));
    biases.push_back(bias ? bias : full(y.graph(), {y.size(-1)}, 0.0, y.dtype()));
    has_bias |= static_cast<bool>(bias);
  }
  Value rows = concatenate(weights, 0);
  if (is_packed) rows = first.graph().add_like(rows_of(first), {rows});
  return first.graph().add_like(
      first, {first.input(0), transpose(rows, 0, 1), has_bias ? concatenate(biases, 0) : Value()});
}

}  // namespace

void merge_products(Graph &graph) {
  const std::vector<Value> order = graph.sort();
  const Branches branches(graph, order);
  std::unordered_map<const Node *, std::vector<Group>> groups_by_input;
  for (const Value y : order) {
    if (!is_candidate(y)) continue;
    std::vector<Group> &groups = groups_by_input[&y.input(0).node()];
    const auto group = std::ranges::find_if(groups, [&](const Group &each) {
      // What only one branch needs must not be computed for another.
      return each.size() < kMostMerged && branches.of(each[0]) == branches.of(y) &&
             can_merge(each[0], y);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(y);
  }

  struct Member {
    const Group *group;
    Size start;
  };
  std::unordered_map<const Node *, Member> members;
  for (const auto &[input, groups] : groups_by_input) {
    for (const Group &group : groups) {
      if (group.size() == 1) continue;
      for (Size start = 0; const Value y : group) {
        members.emplace(&y.node(), Member{&group, start});
        start = start + y.size(-1);
      }
    }
  }
  if (members.empty()) return;

  // The first of a group is rewritten first, and by then its input is final.
  std::unordered_map<const Group *, Value> results;
  rewrite(graph, [&](Value y) -> Value {
    const auto member = members.find(&y.node());
    if (member == members.end()) return {};
    Value &result = results[member->second.group];
    if (!result) result = merged(*member->second.group);
    return slice(result, -1, member->second.start, y.size(-1));
  });
}

}  // namespace tw::model
