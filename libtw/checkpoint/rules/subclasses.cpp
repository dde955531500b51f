#include "checkpoint/rules/subclasses.h"

#include <algorithm>

namespace tw {
namespace {

// The search is bounded, so that many tensors which share a huge state can't take long.
constexpr size_t kMaxSearched = 256;

// A class that only wraps the tensor in `attribute`. Its other attributes describe or cache that
// tensor.
struct PlainWrapper {
  std::string_view module, name, attribute;
};

constexpr PlainWrapper kPlainWrappers[] = {
    {"torch_geometric.edge_index", "EdgeIndex", "_data"},
    {"torch_geometric.index", "Index", "_data"},
    {"torchao.float8.fsdp_utils", "WeightWithDynamicFloat8CastTensor", "_tensor"},
};

// Returns the one value that a wrapper stands for. An unknown class qualifies only if it has a
// single attribute, since any other attribute, even a number, could be a scale.
Value sole_content(Interpreter &interpreter, const pickle::Global &type, Value attributes) {
  for (const PlainWrapper &known : kPlainWrappers) {
    if (known.module == type.module && known.name == type.name)
      return interpreter.lookup(attributes, known.attribute);
  }
  const Values entries = attributes.node().items.values();
  return entries.size() == 2 ? interpreter.resolve(entries[1]) : Value();
}

// Whether an attribute is a tensor, or a sequence that starts with one.
bool holds_tensors(Interpreter &interpreter, Value attributes) {
  const Values entries = attributes.node().items.values();
  return std::ranges::any_of(
      entries.first(std::min(entries.size(), kMaxSearched)), [&](Value item) {
        const Values items = interpreter.items(item);
        return interpreter.resolve(items.empty() ? item : items[0]).is(Kind::Foreign);
      });
}

}  // namespace

Value attributes_in(Interpreter &interpreter, Value state) {
  state = interpreter.resolve(state);
  if (!state.present() || state.is(Kind::None)) return {};
  if (state.is(Kind::Dict)) return state.node().items.size > 0 ? state : Value();

  pickle::Heap &heap = interpreter.document.heap;
  const Value attributes = heap.container(Kind::Dict);
  const Values pair = state.is(Kind::Tuple) ? state.node().items.values() : Values();
  const auto is_table = [](Value part) { return part.is(Kind::Dict) || part.is(Kind::None); };
  if (pair.size() == 2 && std::ranges::all_of(pair, is_table)) {  // __dict__ and __slots__
    for (const Value table : pair) heap.append(attributes.node().items, entries_in(table));
  } else if (const std::optional<Values> entries = mapping_of(state)) {
    heap.append(attributes.node().items, *entries);
  } else {  // from the class's own __getstate__
    heap.assign(attributes, {Kind::String, "state"}, state);
  }
  return attributes.node().items.size > 0 ? attributes : Value();
}

Leaf as_wrapper(Interpreter &interpreter, Leaf outer, Value type) {
  const Value attributes = outer.attributes;
  if (!type.is(Kind::Global) || !holds_tensors(interpreter, attributes)) return outer;

  const Leaf *inner =
      interpreter.document.leaf(sole_content(interpreter, type.global(), attributes));
  if (inner && inner->problem.empty() && inner->layout.dtype == outer.layout.dtype &&
      inner->layout.shape == outer.layout.shape) {
    Leaf plain = *inner;
    plain.attributes = attributes;
    return plain;
  }

  pickle::Heap &heap = interpreter.document.heap;
  const Value args = heap.container(Kind::Tuple);
  if (outer.layout.dtype != TW_DTYPE_UNKNOWN) {
    heap.append(args.node().items, {Kind::String, info(outer.layout.dtype).name});
    heap.append(args.node().items, heap.sequence(outer.layout.shape));
  }
  Leaf leaf = Leaf::unreadable(
      outer.layout.dtype, outer.layout.shape,
      concat(outer.problem, ", or use its inner tensors, which are listed under its name"));
  leaf.attributes = attributes;
  leaf.wrapper = heap.object(pickle::Object::Form::Instance, type, args);
  leaf.wrapper.object().state = attributes;
  leaf.wrapper.object().interpreted = true;
  return leaf;
}

}  // namespace tw
