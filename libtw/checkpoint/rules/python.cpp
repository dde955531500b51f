// Python's own types, which pickle as calls where a protocol has no opcode for them.
#include "checkpoint/pickle/literals.h"
#include "checkpoint/rules/interpreter.h"

namespace tw {
namespace {

using pickle::Heap;
using pickle::Object;

// Makes `initial` the first values of `array`.
void prepend(Heap &heap, pickle::Array &array, Values initial) {
  if (initial.empty()) return;
  pickle::Array joined;
  heap.append(joined, initial);
  heap.append(joined, array.values());
  array = joined;
}

// OrderedDict(), Counter({...}) and, from Python 2, OrderedDict([[key, value], ...]).
Value as_mapping(const Call &call, Value initial) {
  if (!initial.present()) {  // the common case: every tensor's hooks are an empty OrderedDict
    call.object.role = Object::Role::Mapping;
    return {};
  }
  pickle::Array flattened;
  for (const Value item : call.interpreter.items(initial)) {
    const std::optional<Values> pair = call.interpreter.sequence(item);
    if (!pair || pair->size() != 2) return {};
    call.heap.append(flattened, *pair);
  }
  prepend(call.heap, call.object.entries,
          call.interpreter.mapping(initial).value_or(flattened.values()));
  call.object.role = Object::Role::Mapping;
  return {};
}

Value sequence(const Call &call) {
  prepend(call.heap, call.object.items, call.interpreter.items(call.arg(0)));
  call.object.role = Object::Role::Sequence;
  return {};
}

Value mapping(const Call &call) { return as_mapping(call, call.arg(0)); }
Value default_dict(const Call &call) { return as_mapping(call, call.arg(1)); }

template <Kind kKind>
Value set(const Call &call) {
  return call.heap.container(kKind, call.interpreter.items(call.arg(0)));
}

// Below protocol 3, bytes are _codecs.encode(text, "latin1").
Value encode(const Call &call) {
  const Value text = call.arg(0), encoding = call.arg(1);
  if (!text.is(Kind::String) || !(encoding.is_text("latin1") || encoding.is_text("latin-1"))) {
    return {};
  }
  if (text.text_size() >= size_t{pickle::kSmallestFile}) call.document.has_bytes = true;
  if (text.text_size() >= Heap::kLongText) return text.as(Kind::Latin1);
  const std::optional<Bytes> bytes = pickle::decode_latin1(text.text());
  if (!bytes) call.malformed();
  return call.heap.text(Kind::Bytes, bytes->chars());
}

template <Kind kKind>
Value bytes(const Call &call) {
  if (call.args.empty()) return {kKind, ""};
  const Value content = call.args.size() == 1 ? call.arg(0) : encode(call);
  if (!content.is_bytes()) return {};
  return content.is(Kind::Latin1) ? content : content.as(kKind);
}

// Rewrites the record as protocol 2 would have written it: an instance of `type`.
Value instance_of(const Call &call, Value type, Values args) {
  call.object.form = Object::Form::Instance;
  call.object.callable = type;
  call.object.args = call.heap.container(Kind::Tuple, args);
  return call.interpreter.apply(call.object, type, args);
}

Value new_object(const Call &call) {
  return call.args.empty() ? Value() : instance_of(call, call.arg(0), call.args.subspan(1));
}

// Below protocol 2, an instance is _reconstructor(type, base class, the value converted to the base
// class).
Value reconstructor(const Call &call) {
  if (call.args.size() != 3) return {};
  const Value content = call.arg(2);
  if (content.is(Kind::Dict))
    prepend(call.heap, call.object.entries, content.node().items.values());
  if (content.is(Kind::List)) prepend(call.heap, call.object.items, content.node().items.values());
  if (content.is(Kind::Tuple)) return instance_of(call, call.arg(0), content.node().items.values());
  const bool is_scalar = !content.has_node() && !content.is(Kind::None);
  return instance_of(call, call.arg(0), is_scalar ? call.args.subspan(2) : Values());
}

constexpr Rule kRules[] = {
    {"collections", "OrderedDict", mapping},
    {"collections", "Counter", mapping},
    {"collections", "defaultdict", default_dict},
    {"collections", "deque", sequence},
    {"torch", "Size", sequence},
    {"builtins", "set", set<Kind::Set>},
    {"builtins", "frozenset", set<Kind::FrozenSet>},
    {"builtins", "bytes", bytes<Kind::Bytes>},
    {"builtins", "bytearray", bytes<Kind::ByteArray>},
    {"_codecs", "encode", encode},
    {"copyreg", "__newobj__", new_object},
    {"copyreg", "_reconstructor", reconstructor},
};

}  // namespace

std::span<const Rule> python_rules() { return kRules; }

}  // namespace tw
