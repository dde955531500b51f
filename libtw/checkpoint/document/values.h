// Accessors for plain values of an expected structure. Each function returns nothing for a value of
// another structure, and replaces an interpreted record by its meaning().
#pragma once

#include <optional>
#include <string_view>

#include "checkpoint/document/document.h"

namespace tw {

// The items of a tuple, a list or a record of such a sequence.
std::optional<Values> sequence_of(Value value);

// The alternating keys and values of a dict or a record of one.
std::optional<Values> mapping_of(Value value);
// Like sequence_of() and mapping_of(), but a value of another structure counts as empty.
inline Values items_in(Value value) { return sequence_of(value).value_or(Values()); }
inline Values entries_in(Value value) { return mapping_of(value).value_or(Values()); }
// One item of a sequence.
Value item_of(Value sequence, size_t index);

// The state of a record, and the class or function that makes the record. These two functions don't
// replace `record` by its meaning().
inline Value state_of(Value record) {
  return record.is(Kind::Object) ? record.object().state : Value();
}
pickle::Global callable_of(Value record);

// The value under a string key in a small dict, or in the state of an object that has one.
// Only the first 128 keys are searched, so that many records which share a huge dict can't take
// long.
Value lookup(Value value, std::string_view key);

// As lookup(), for a dict of any size. Call it only a few times for each file.
Value lookup_in_root(Value value, std::string_view key);

// A sequence of integers.
std::optional<Dims> dims_of(Value value);

}  // namespace tw
