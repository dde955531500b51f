#include "checkpoint/document/values.h"

#include "checkpoint/input/cursor.h"

namespace tw {

using Role = pickle::Object::Role;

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

Value lookup(Value value, std::string_view key) {
  // The search is bounded, so that many records which share a huge dict can't take long.
  constexpr size_t kMaxSearched = 256;
  value = meaning(value);
  if (value.is(Kind::Object) && value.object().role != Role::Mapping) value = value.object().state;
  const Values entries = mapping_of(value).value_or(Values());
  for (size_t i = 0; i < std::min(entries.size(), kMaxSearched); i += 2) {
    if (entries[i].is_text(key)) return meaning(entries[i + 1]);
  }
  return {};
}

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
