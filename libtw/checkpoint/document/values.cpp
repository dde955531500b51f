#include "checkpoint/document/values.h"

#include "checkpoint/input/cursor.h"

namespace tw {
namespace {

using Role = pickle::Object::Role;

Value search(Value value, std::string_view key, size_t max_keys) {
  value = meaning(value);
  if (value.is(Kind::Object) && value.object().role != Role::Mapping) value = value.object().state;
  const Values entries = entries_in(value);
  for (size_t i = 0; i < std::min(entries.size() / 2, max_keys); ++i) {
    if (entries[2 * i].is_text(key)) return meaning(entries[2 * i + 1]);
  }
  return {};
}

}  // namespace

std::optional<Values> sequence_of(Value value) {
  value = meaning(value);
  const bool is_record = value.is(Kind::Object) && value.object().role == Role::Sequence;
  if (!is_record && !value.is(Kind::Tuple) && !value.is(Kind::List)) return std::nullopt;
  return value.node().items.values();
}

std::optional<Values> mapping_of(Value value) {
  value = meaning(value);
  if (value.is(Kind::Dict)) return value.node().items.values();
  if (!value.is(Kind::Object) || value.object().role != Role::Mapping) return std::nullopt;
  return value.object().entries.values();
}

Value item_of(Value sequence, size_t index) {
  const Values items = items_in(sequence);
  return index < items.size() ? meaning(items[index]) : Value();
}

pickle::Global callable_of(Value record) {
  const Value callable = record.is(Kind::Object) ? meaning(record.object().callable) : Value();
  return callable.is(Kind::Global) ? callable.global() : pickle::Global();
}

Value lookup(Value value, std::string_view key) { return search(value, key, 128); }

Value lookup_in_root(Value value, std::string_view key) { return search(value, key, SIZE_MAX); }

std::optional<Dims> dims_of(Value value) {
  const std::optional<Values> items = sequence_of(value);
  if (!items) return std::nullopt;
  Dims result;
  for (Value item : *items) {
    item = meaning(item);
    if (item.is(Kind::BigInt)) fail_damaged("a tensor's size or stride is too large for 64 bits");
    if (!item.is(Kind::Int)) return std::nullopt;
    result.push_back(item.integer());
  }
  return result;
}

}  // namespace tw
