// Accessors for a caller's tw_values, and an arena for making new ones.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/handle.h"

namespace tw {

// These accessors validate the fields that a caller filled in.
std::span<const tw_value *const> items_of(const tw_value &value);
std::string_view text_of(const tw_value &value);
const Tensor &tensor_of(const tw_value &value);

// Whether `value` is a sparse, quantized or meta tensor, as TW_TREE_PARTS describes them.
inline bool is_in_parts(const tw_value &value) {
  return value.kind == TW_VALUE_TENSOR && !value.tensor && value.count > 0;
}

// The name of an object's class. Empty for any other value, and for an object that has no class.
std::string_view class_of(const tw_value &value);

// A dict's key as it appears in a dotted name, cut short if it is long.
std::string key_name(const tw_value &key);

// Formats None, a bool, an integer, a float or a string as Python's str() prints it.
std::string scalar_text(const tw_value &scalar);

using Items = std::vector<const tw_value *>;

// Owns the values that it makes, which never move.
class ValueArena {
 public:
  tw_value &make(int32_t kind);
  tw_value &container(int32_t kind, Items items);
  void set_items(tw_value &container, Items items);
  const tw_value &text(std::string text, int32_t kind = TW_VALUE_STRING);
  const tw_value &tensor(Tensor tensor);

  // A dict of `entries`. If `model` is an OrderedDict, so is the result, with the same attributes.
  const tw_value &dict_like(const tw_value &model, Items entries);

 private:
  std::deque<tw_value> values_;
  std::deque<Items> items_;
  std::deque<std::string> texts_;
  std::vector<Handle> tensors_;
};

}  // namespace tw
