#include "writer/values.h"

#include <algorithm>

#include "checkpoint/document/key_text.h"

namespace tw {
namespace {

constexpr size_t kMaxKeyBytes = 1024;

// Each level of nesting adds a byte, so the limit on the size also ends a cycle.
void append_key_name(std::string &out, const tw_value &key) {
  if (out.size() >= kMaxKeyBytes) return;
  if (key.kind == TW_VALUE_OBJECT) {
    out += class_of(key).substr(class_of(key).rfind('.') + 1, kMaxKeyBytes);
    const tw_value &args = *items_of(key)[TW_OBJECT_ARGS];
    if (args.kind == TW_VALUE_TUPLE) append_key_name(out, args);
  } else if (key.kind == TW_VALUE_TUPLE || key.kind == TW_VALUE_FROZEN_SET) {
    out += '(';
    for (size_t i = 0; i < key.count && key.items && key.items[i] && out.size() < kMaxKeyBytes; ++i)
      append_key_name(out += i > 0 ? ", " : "", *key.items[i]);
    out += ')';
  } else if (key.kind <= TW_VALUE_FLOAT && key.kind != TW_VALUE_BIG_INT) {
    out += scalar_text(key);
  } else {
    out += text_of(key).substr(0, kMaxKeyBytes);
  }
}

}  // namespace

std::span<const tw_value *const> items_of(const tw_value &value) {
  const std::span items(value.items, value.items ? value.count : 0);
  if (items.size() != value.count || std::ranges::count(items, nullptr) > 0)
    fail(TW_ERR_ARGUMENT, "an item of a value is NULL");
  if (value.kind == TW_VALUE_DICT
          ? value.count % 2 != 0
          : value.kind == TW_VALUE_OBJECT && value.count != TW_OBJECT_COUNT) {
    fail(TW_ERR_ARGUMENT, "a dict or an object has the wrong number of items: ", value.count);
  }
  return items;
}

std::string_view text_of(const tw_value &value) {
  if (!value.text.data && value.text.size > 0) fail(TW_ERR_ARGUMENT, "the text of a value is NULL");
  return {value.text.data, value.text.size};
}

const Tensor &tensor_of(const tw_value &value) {
  if (!value.tensor) fail(TW_ERR_ARGUMENT, "the tensor of a value is NULL");
  const Tensor &tensor = value.tensor->tensor;
  if (tensor.layout().dtype == TW_DTYPE_UNKNOWN) tensor.load();  // throws with the reason
  return tensor;
}

std::string_view class_of(const tw_value &value) {
  if (value.kind != TW_VALUE_OBJECT) return {};
  const tw_value &type = *items_of(value)[TW_OBJECT_CALLABLE];
  return type.kind == TW_VALUE_GLOBAL ? text_of(type) : std::string_view();
}

std::string key_name(const tw_value &key) {
  std::string name;
  append_key_name(name, key);
  return name;
}

std::string scalar_text(const tw_value &scalar) {
  if (scalar.kind == TW_VALUE_STRING || scalar.kind == TW_VALUE_BIG_INT)
    return std::string(text_of(scalar));
  std::string text;
  append_key(text,
             scalar.kind == TW_VALUE_BOOL    ? Value::boolean(scalar.integer != 0)
             : scalar.kind == TW_VALUE_INT   ? Value::of(scalar.integer)
             : scalar.kind == TW_VALUE_FLOAT ? Value(scalar.real)
                                             : Value::none(),
             Limits());
  return text;
}

tw_value &ValueArena::make(int32_t kind) {
  tw_value &value = values_.emplace_back();
  value.kind = kind;
  return value;
}

tw_value &ValueArena::container(int32_t kind, Items items) {
  tw_value &value = make(kind);
  set_items(value, std::move(items));
  return value;
}

void ValueArena::set_items(tw_value &container, Items items) {
  container.count = items.size();
  container.items = items_.emplace_back(std::move(items)).data();
}

const tw_value &ValueArena::text(std::string text, int32_t kind) {
  tw_value &value = make(kind);
  const std::string &kept = texts_.emplace_back(std::move(text));
  value.text = {kept.data(), kept.size()};
  return value;
}

const tw_value &ValueArena::tensor(Tensor tensor) {
  tw_value &value = make(TW_VALUE_TENSOR);
  value.tensor = tensors_.emplace_back(Handle(new tw_tensor{std::move(tensor)})).get();
  return value;
}

const tw_value &ValueArena::dict_like(const tw_value &model, Items entries) {
  const tw_value &dict = container(TW_VALUE_DICT, std::move(entries));
  if (class_of(model) != "collections.OrderedDict") return dict;
  Items parts(model.items, model.items + model.count);
  parts[TW_OBJECT_ASSIGNED] = &dict;
  return container(TW_VALUE_OBJECT, std::move(parts));
}

}  // namespace tw
