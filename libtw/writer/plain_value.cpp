#include "writer/plain_value.h"

#include <algorithm>
#include <unordered_map>

#include "checkpoint/document/name_table.h"
#include "checkpoint/rules/safe_globals.h"
#include "core/text.h"
#include "writer/formats.h"
#include "writer/numpy_lists.h"

namespace tw {
namespace {

// A tensor takes a few levels of its own in the pickle.
constexpr size_t kMaxDepth = kMaxPickleDepth - 8;
// The safe mode reads integers of up to 255 bytes.
constexpr size_t kMaxDigits = 600;
constexpr size_t kMaxCopiedFields = 1 << 27;

bool is_string(const tw_value &value, std::string_view text) {
  return value.kind == TW_VALUE_STRING && text_of(value) == text;
}

bool is_module(const tw_value &object) {
  const tw_value &state = *items_of(object)[TW_OBJECT_STATE];
  const auto is_table = [](const tw_value *key) { return is_string(*key, "_modules"); };
  return class_of(object).starts_with("__torch__") ||
         (state.kind == TW_VALUE_DICT && std::ranges::any_of(items_of(state), is_table));
}

// Whether the plain form of `value` can serve as a dict's key: it must be hashable, and distinct
// from the plain forms of other values.
bool stays_a_key(const tw_value &value, int &steps_left) {
  if (--steps_left < 0) return false;
  switch (value.kind) {
    case TW_VALUE_TUPLE:
      return std::ranges::all_of(
          items_of(value), [&](const tw_value *item) { return stays_a_key(*item, steps_left); });
    case TW_VALUE_OBJECT:
      return is_safe_object(value) && !class_of(value).starts_with("collections.");
    case TW_VALUE_BYTE_ARRAY:
    case TW_VALUE_LIST:
    case TW_VALUE_DICT:
    case TW_VALUE_SET:
    case TW_VALUE_FROZEN_SET: return false;
    default: return true;
  }
}

bool stays_a_key(const tw_value &value) {
  int steps_left = 400;
  return stays_a_key(value, steps_left);
}

class Simplifier {
 public:
  Simplifier(ValueArena &arena, const ModuleHandler &on_module)
      : arena_(arena), on_module_(on_module), none_(arena.make(TW_VALUE_NONE)), lists_(arena) {}

  PlainValue run(const tw_value &value) {
    result_.root = or_none(plain(value));
    return std::move(result_);
  }

 private:
  // A key of a dict, or a position if there is none.
  struct Step {
    const tw_value *key;
    size_t position;
  };

  std::string current_name(size_t max_steps = SIZE_MAX) const {
    std::string name;
    for (size_t i = 0; i < std::min(path_.size(), max_steps); ++i) {
      const auto [key, position] = path_[i];
      name += concat(i > 0 ? "." : "", key ? key_name(*key) : std::to_string(position));
    }
    return name;
  }

  const tw_value *or_none(const tw_value *value) const { return value ? value : &none_; }

  const tw_value *leave_out() {
    constexpr size_t kMaxListed = 1000, kMaxSteps = 16;
    if (result_.left_out.size() < kMaxListed)
      result_.left_out.push_back(path_.empty() ? "value" : current_name(kMaxSteps));
    return nullptr;
  }

  void note_replaced(std::string_view type) {
    if (!type.empty()) result_.replaced.emplace(type);
  }

  // Null for a value that is left out.
  const tw_value *plain(const tw_value &value) {
    if (value.kind < TW_VALUE_TUPLE && value.kind != TW_VALUE_BIG_INT) return &value;
    // While a value is being converted, its entry in `known_` is null, unless it is a container
    // that may hold itself.
    const auto [known, added] = known_.try_emplace(&value);
    if (!added) return known->second ? known->second : leave_out();
    if (depth_ >= kMaxDepth) {
      known_.erase(known);  // a shorter path may reach it too
      return leave_out();
    }
    ++depth_;
    const tw_value *made = make(value);
    --depth_;
    return known_[&value] = made;
  }

  const tw_value *make(const tw_value &value) {
    switch (value.kind) {
      case TW_VALUE_BIG_INT:
        if (value.text.size <= kMaxDigits) return &value;
        note_replaced("builtins.int");
        return &arena_.text(std::string(text_of(value)));
      case TW_VALUE_GLOBAL:
        if (is_safe_global(text_of(value))) return &value;
        note_replaced(text_of(value));
        return &arena_.text(std::string(text_of(value)));
      case TW_VALUE_TENSOR:
        if (!is_in_parts(value)) result_.tensors.push_back(&tensor_of(value));
        return &value;
      case TW_VALUE_FROZEN_SET: note_replaced("builtins.frozenset"); [[fallthrough]];
      case TW_VALUE_SET: {
        const bool hashable = std::ranges::all_of(
            items_of(value), [](const tw_value *member) { return stays_a_key(*member); });
        if (!hashable) note_replaced("builtins.set");
        return &arena_.container(hashable ? TW_VALUE_SET : TW_VALUE_LIST, members(items_of(value)));
      }
      case TW_VALUE_TUPLE: return &arena_.container(TW_VALUE_TUPLE, members(items_of(value)));
      case TW_VALUE_LIST:
      case TW_VALUE_DICT: return container(value.kind, value, items_of(value));
      case TW_VALUE_OBJECT: return is_safe_object(value) ? safe_object(value) : content_of(value);
      default: return &value;
    }
  }

  const tw_value *plain_at(Step step, const tw_value &value) {
    path_.push_back(step);
    const tw_value *made = plain(value);
    path_.pop_back();
    return made;
  }

  Items members(std::span<const tw_value *const> items) {
    Items made;
    for (size_t i = 0; i < items.size(); ++i)
      made.push_back(or_none(plain_at({nullptr, i}, *items[i])));
    return made;
  }

  Items entries(std::span<const tw_value *const> items) {
    Items made;
    NameTable names;
    for (size_t i = 0; i < items.size(); i += 2) {
      const tw_value *value = plain_at({items[i], 0}, *items[i + 1]);
      if (!value) continue;
      const tw_value *key = stays_a_key(*items[i]) ? plain(*items[i]) : nullptr;
      if (!key) {
        note_replaced(items[i]->kind == TW_VALUE_OBJECT ? class_of(*items[i]) : "a dict's key");
        key = &arena_.text(utf8_or_latin1(key_name(*items[i])));
      }
      if (key->kind == TW_VALUE_STRING && !names.insert(text_of(*key)).second) {
        note_replaced("a dict's key");
        names.insert_numbered(text_of(*key));
        key = &arena_.text(std::string(names[names.size() - 1]));
      }
      made.insert(made.end(), {key, value});
    }
    return made;
  }

  // Makes a list or a dict. The result is registered for `original` before the items are converted,
  // since they may refer back to `original`.
  const tw_value *container(int32_t kind, const tw_value &original,
                            std::span<const tw_value *const> items) {
    tw_value &made = arena_.make(kind);
    known_[&original] = &made;
    arena_.set_items(made, kind == TW_VALUE_DICT ? entries(items) : members(items));
    return &made;
  }

  const tw_value *safe_object(const tw_value &object) {
    Items parts(object.items, object.items + object.count);
    if (parts[TW_OBJECT_ASSIGNED]->kind == TW_VALUE_NONE &&
        !(parts[TW_OBJECT_ARGS] = plain(*parts[TW_OBJECT_ARGS]))) {
      return nullptr;
    }
    tw_value &made = arena_.make(TW_VALUE_OBJECT);
    known_[&object] = &made;
    if (parts[TW_OBJECT_ASSIGNED]->kind == TW_VALUE_DICT) {
      // The entries already include any that were passed as arguments.
      parts[TW_OBJECT_ARGS] = &arena_.make(TW_VALUE_TUPLE);
      parts[TW_OBJECT_ASSIGNED] =
          &arena_.container(TW_VALUE_DICT, entries(items_of(*parts[TW_OBJECT_ASSIGNED])));
    }
    parts[TW_OBJECT_STATE] = or_none(plain(*parts[TW_OBJECT_STATE]));
    arena_.set_items(made, std::move(parts));
    return &made;
  }

  // Returns the plain form of an object: a container's items, or any other object's arguments and
  // attributes.
  const tw_value *content_of(const tw_value &object) {
    const std::string_view type = class_of(object);
    if (is_module(object)) return &on_module_(current_name(), type);
    if (is_numpy_data(object)) {
      const tw_value *lists = lists_.of(object);
      if (!lists) return leave_out();
      note_replaced("numpy.ndarray");
      return plain(*lists);
    }
    note_replaced(type.empty() ? "an object of no class" : type);
    const auto parts = items_of(object);
    if (parts[TW_OBJECT_ASSIGNED]->kind == TW_VALUE_DICT || type == "collections.defaultdict")
      return container(TW_VALUE_DICT, object, items_of(*parts[TW_OBJECT_ASSIGNED]));
    if (parts[TW_OBJECT_APPENDED]->kind == TW_VALUE_LIST)
      return container(TW_VALUE_LIST, object, items_of(*parts[TW_OBJECT_APPENDED]));

    const tw_value &args = *parts[TW_OBJECT_ARGS], &kwargs = *parts[TW_OBJECT_KWARGS],
                   &state = *parts[TW_OBJECT_STATE];
    if (kwargs.count == 0 && state.kind == TW_VALUE_NONE) return plain(args);
    const Items attributes = attribute_dicts(state);
    if (kwargs.count == 0 && args.count == 0 && attributes.empty()) return plain(state);
    // A masked array's arguments are only placeholders.
    if (type.starts_with("numpy.ma.")) return plain(state);

    Items fields;
    const auto positional = items_of(args);
    for (size_t i = 0; i < positional.size(); ++i) {
      tw_value &position = arena_.make(TW_VALUE_INT);
      position.integer = static_cast<int64_t>(i);
      fields.insert(fields.end(), {&position, positional[i]});
    }
    const auto add_entries = [&](const tw_value &source) {
      if (source.kind == TW_VALUE_DICT)
        std::ranges::copy(items_of(source), std::back_inserter(fields));
    };
    add_entries(kwargs);
    for (const tw_value *source : attributes) add_entries(*source);
    if (attributes.empty() && state.kind != TW_VALUE_NONE)
      fields.insert(fields.end(), {&arena_.text("state"), &state});
    // Many objects could share one large state, and each gets a copy of its entries.
    if ((copied_fields_ += fields.size()) > kMaxCopiedFields)
      fail(TW_ERR_LIMIT, "its objects have too many attributes in all; convert to safetensors");
    return container(TW_VALUE_DICT, object, fields);
  }

  // An object's state is its __dict__ or the pair (__dict__, slots), unless its class defines
  // another.
  static Items attribute_dicts(const tw_value &state) {
    if (state.kind == TW_VALUE_DICT) return {&state};
    if (state.kind != TW_VALUE_TUPLE || state.count != 2) return {};
    const auto pair = items_of(state);
    const bool has_slots = (pair[0]->kind == TW_VALUE_DICT || pair[0]->kind == TW_VALUE_NONE) &&
                           pair[1]->kind == TW_VALUE_DICT;
    return has_slots ? Items{pair[0], pair[1]} : Items();
  }

  ValueArena &arena_;
  const ModuleHandler &on_module_;
  const tw_value &none_;
  NumpyLists lists_;
  PlainValue result_;
  std::unordered_map<const tw_value *, const tw_value *> known_;
  std::vector<Step> path_;
  size_t depth_ = 0, copied_fields_ = 0;
};

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(TW_ERR_UNSUPPORTED, "a .pt for torch's safe mode can't hold ", what,
       name.empty() ? "" : concat(", at ", quote(name)),
       "; replace it with dicts, lists, numbers, strings or tensors");
}

}  // namespace

PlainValue plain_value(const tw_value &value, ValueArena &arena, const ModuleHandler &on_module) {
  return Simplifier(arena, on_module).run(value);
}

const tw_value &whole_plain_value(const tw_value &value, ValueArena &arena) {
  const PlainValue plain =
      plain_value(value, arena, [](const std::string &name, std::string_view type) -> tw_value & {
        refuse(quote(type), name);
      });
  if (!plain.left_out.empty()) refuse("a value that has no plain form", plain.left_out.front());
  return *plain.root;
}

}  // namespace tw
