#include "checkpoint/tree.h"

#include <unordered_map>

#include "checkpoint/cursor.h"
#include "checkpoint/key_text.h"
#include "checkpoint/pickle/literals.h"
#include "core/thread_pool.h"

namespace tw {

// Makes each container empty when it is first met and fills it later, so that neither cycles nor
// depth need recursion.
class Tree::Builder {
 public:
  Builder(Tree &tree, const Checkpoint &checkpoint, uint64_t flags, const Skip &skip)
      : tree_(tree),
        checkpoint_(checkpoint),
        document_(checkpoint.document()),
        budget_(document_.heap.budget()),
        lazy_(flags & TW_TREE_LAZY),
        parts_(flags & TW_TREE_PARTS),
        skip_(skip) {}

  const tw_value *build() {
    with_context([&] { return checkpoint_.name(); }, [&] { document_.verify_pickles(); });
    // Named tensors come first, so that an error can name its tensor, and before any long copy.
    for (size_t i = 0; i < checkpoint_.count(); ++i) {
      const Leaf &leaf = checkpoint_.leaf(i);
      if (leaf.is_embedded) continue;
      if (is_unreadable(leaf) && !skip_) checkpoint_.tensor(i).load();  // throws
      const std::string reason = is_unreadable(leaf) ? problem_of(leaf) : damage_to(leaf);
      if (!reason.empty()) skip_(checkpoint_.name(i), reason);
    }
    if (!lazy_) read_storages();
    for (size_t i = 0; i < checkpoint_.count(); ++i) {
      const Leaf &leaf = checkpoint_.leaf(i);
      if (!leaf.is_embedded && !is_unreadable(leaf) && !by_identity_.contains(&leaf)) {
        by_identity_[&leaf] = tensor_value(leaf, checkpoint_.tensor(i));
      }
    }
    return with_context([&] { return checkpoint_.name(); },
                        [&] {
                          const tw_value *root = value_of(document_.root);
                          while (!unfilled_.empty()) {
                            const auto [target, source] = unfilled_.back();
                            unfilled_.pop_back();
                            fill(*target, source);
                          }
                          return root;
                        });
  }

 private:
  bool in_parts(const Leaf &leaf) const { return parts_ && leaf.parts.present(); }
  bool is_unreadable(const Leaf &leaf) const {
    return (!leaf.problem.empty() && !in_parts(leaf)) || damaged_.contains(&leaf);
  }
  std::string problem_of(const Leaf &leaf) const {
    return damaged_.contains(&leaf) ? damaged_.at(&leaf) : leaf.problem;
  }

  // In a file that is being salvaged, a tensor that fails to read is one more to skip.
  std::string damage_to(const Leaf &leaf) {
    if (!document_.salvage || !skip_ || !leaf.problem.empty()) return "";
    try {
      leaf.tensor().load();
      return "";
    } catch (const Error &error) {
      if (error.status() != TW_ERR_FORMAT) throw;
      return damaged_[&leaf] = error.what();
    }
  }

  bool is_left_out(Value value) const {
    const Leaf *leaf = document_.leaf(meaning(value));
    return leaf && is_unreadable(*leaf);
  }

  tw_value &make(int32_t kind) {
    budget_.spend(sizeof(tw_value));
    tw_value &value = tree_.values_.emplace_back();
    value.kind = kind;
    return value;
  }

  tw_value &with_text(int32_t kind, std::string text) {
    tw_value &value = make(kind);
    const std::string &kept = tree_.texts_.emplace_back(std::move(text));
    value.text = {kept.c_str(), kept.size()};
    return value;
  }

  tw_value &later(tw_value &value, Value source) {
    unfilled_.emplace_back(&value, source);
    return value;
  }

  tw_value &with_tensor(Tensor tensor) {
    tw_value &value = make(TW_VALUE_TENSOR);
    value.tensor = tree_.tensors_.emplace_back(Handle(new tw_tensor{std::move(tensor)})).get();
    return value;
  }

  // Reads the storages of the named tensors, many at once.
  void read_storages() {
    std::vector<std::pair<size_t, Bytes *>> jobs;
    for (size_t i = 0; i < checkpoint_.count(); ++i) {
      const Leaf &leaf = checkpoint_.leaf(i);
      if (leaf.is_embedded || is_unreadable(leaf) || in_parts(leaf)) continue;
      const auto [place, added] = owned_.try_emplace(leaf.storage.get());
      if (added) jobs.emplace_back(i, &place->second.bytes);
    }
    parallel_for(std::ssize(jobs), num_threads(), [&](int64_t job) {
      *jobs[job].second = storage_of(checkpoint_.tensor(jobs[job].first));
    });
  }

  static Bytes storage_of(const Tensor &tensor) {
    return tensor.with_label([&] {
      const Bytes bytes = tensor.storage()->copy();
      return is_aligned(bytes.data, alignof(std::max_align_t)) ? bytes : copy_of(bytes.chars());
    });
  }

  tw_value &owned(const Tensor &source) {
    auto &[bytes, storage] = owned_[source.storage().get()];
    if (!bytes.data) bytes = storage_of(source);
    if (!storage)
      storage = &with_tensor(
          {c_order_view(nullptr, TW_UINT8, {bytes.size}), std::make_shared<Storage>(bytes), 0});
    View layout = source.layout();
    layout.read_only = false;
    tw_value &value =
        with_tensor({std::move(layout), storage->tensor->tensor.storage(), source.offset()});
    set_items(value, {storage});
    return value;
  }

  const tw_value *tensor_value(const Leaf &leaf, const Tensor &tensor) {
    tw_value &value = in_parts(leaf) ? later(with_text(TW_VALUE_TENSOR, leaf.form), leaf.parts)
                      : lazy_        ? with_tensor(tensor)
                                     : owned(tensor);
    value.integer = leaf.flags;
    return &value;
  }

  const tw_value *value_of(Value value) {
    value = meaning(value);
    if (value.is(Kind::Object) && value.object().role == pickle::Object::Role::Holder)
      value = value.object().callable;
    const void *identity = value.is(Kind::Foreign)
                               ? static_cast<const void *>(document_.leaf(value))
                           : value.is(Kind::Global) ? static_cast<const void *>(&value.global())
                           : value.has_node()       ? static_cast<const void *>(&value.node())
                                                    : nullptr;
    if (value.kind() >= Kind::BigInt && value.kind() <= Kind::Latin1 && !value.text().empty()) {
      // The same characters may stand both for text and for bytes.
      const tw_value *&known = (value.is_text()             ? texts_
                                : value.is(Kind::ByteArray) ? by_identity_
                                                            : bytes_)[value.text().data()];
      return known ? known : known = convert(value);
    }
    if (!identity) return convert(value);
    const tw_value *&known = by_identity_[identity];
    return known ? known : known = convert(value);
  }

  const tw_value *convert(Value value) {
    switch (value.kind()) {
      case Kind::Bool:
      case Kind::Int: {
        tw_value &number = make(value.is(Kind::Bool) ? TW_VALUE_BOOL : TW_VALUE_INT);
        number.integer = value.integer();
        return &number;
      }
      case Kind::Float: {
        tw_value &number = make(TW_VALUE_FLOAT);
        number.real = value.real();
        return &number;
      }
      case Kind::BigInt: return &with_text(TW_VALUE_BIG_INT, std::string(value.text()));
      case Kind::String:
      case Kind::String2: return &with_text(TW_VALUE_STRING, text_of(value));
      case Kind::Bytes: return &with_text(TW_VALUE_BYTES, std::string(value.text()));
      case Kind::ByteArray: return &with_text(TW_VALUE_BYTE_ARRAY, std::string(value.text()));
      case Kind::Latin1: {
        const std::optional<Bytes> bytes = pickle::decode_latin1(value.text());
        if (!bytes) fail_damaged("some bytes in its pickle are wrongly encoded");
        return &with_text(TW_VALUE_BYTES, std::string(bytes->chars()));
      }
      case Kind::Tuple: return &later(make(TW_VALUE_TUPLE), value);
      case Kind::List: return &later(make(TW_VALUE_LIST), value);
      case Kind::Dict: return &later(make(TW_VALUE_DICT), value);
      case Kind::Set: return &later(make(TW_VALUE_SET), value);
      case Kind::FrozenSet: return &later(make(TW_VALUE_FROZEN_SET), value);
      case Kind::Object: return &later(make(TW_VALUE_OBJECT), value);
      case Kind::Global: return &with_text(TW_VALUE_GLOBAL, qualified_name(value.global()));
      case Kind::Foreign:
        if (const Leaf &leaf = *document_.leaf(value); !is_unreadable(leaf))
          return tensor_value(leaf, leaf.tensor());
        [[fallthrough]];
      default: return &make(TW_VALUE_NONE);
    }
  }

  void set_items(tw_value &target, std::vector<const tw_value *> items) {
    budget_.spend(std::ssize(items) * int64_t{sizeof(void *)});
    target.count = items.size();
    target.items = tree_.items_.emplace_back(std::move(items)).data();
  }

  // A host hashes keys and the members of sets, which for shared tuples could take for ever.
  // Printing one is bounded in the same way as a name.
  const tw_value *hashed(Value key) {
    if (meaning(key).has_node()) {
      std::string text;
      append_key(text, key, document_.limits);
      budget_.spend(std::ssize(text));
    }
    return value_of(key);
  }

  void fill_with(tw_value &target, Values source) {
    std::vector<const tw_value *> items;
    const bool is_set = target.kind == TW_VALUE_SET || target.kind == TW_VALUE_FROZEN_SET;
    for (size_t i = 0; i < source.size(); ++i) {
      if (target.kind != TW_VALUE_DICT) {
        items.push_back(is_set ? hashed(source[i]) : value_of(source[i]));
      } else if (++i; !is_left_out(source[i])) {
        items.insert(items.end(), {hashed(source[i - 1]), value_of(source[i])});
      }
    }
    set_items(target, std::move(items));
  }

  const tw_value *content(int32_t kind, Values source) {
    tw_value &value = make(source.empty() ? TW_VALUE_NONE : kind);
    if (!source.empty()) fill_with(value, source);
    return &value;
  }

  void fill(tw_value &target, Value source) {
    if (target.kind != TW_VALUE_OBJECT) return fill_with(target, source.node().items.values());
    const pickle::Object &object = source.object();
    set_items(target, {value_of(object.callable), value_of(object.args), value_of(object.kwargs),
                       value_of(object.state), content(TW_VALUE_LIST, object.items.values()),
                       content(TW_VALUE_DICT, object.entries.values())});
  }

  struct OwnedStorage {
    Bytes bytes;
    const tw_value *value = nullptr;
  };

  Tree &tree_;
  const Checkpoint &checkpoint_;
  const Document &document_;
  Budget budget_;
  const bool lazy_, parts_;
  const Skip &skip_;
  std::unordered_map<const void *, const tw_value *> by_identity_, texts_, bytes_;
  std::unordered_map<const Storage *, OwnedStorage> owned_;
  std::unordered_map<const Leaf *, std::string> damaged_;
  std::vector<std::pair<tw_value *, Value>> unfilled_;
};

Tree::Tree(const Checkpoint &checkpoint, uint64_t flags, const Skip &skip)
    : root_(Builder(*this, checkpoint, flags, skip).build()) {}

}  // namespace tw
