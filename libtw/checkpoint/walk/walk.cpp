#include "checkpoint/walk/walk.h"

#include "checkpoint/document/key_text.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/pickle/literals.h"
#include "core/text.h"

namespace tw {
namespace {

using pickle::Object;

constexpr uint32_t kBeingMade = UINT32_MAX;  // in place of an id
constexpr uint32_t kItemsPerFill = 256;

int32_t kind_of(Value value) {
  switch (value.kind()) {
    case Kind::BigInt: return TW_VALUE_BIG_INT;
    case Kind::String:
    case Kind::String2: return TW_VALUE_STRING;
    case Kind::Bytes:
    case Kind::Latin1: return TW_VALUE_BYTES;
    case Kind::ByteArray: return TW_VALUE_BYTE_ARRAY;
    case Kind::Tuple: return TW_VALUE_TUPLE;
    case Kind::List: return TW_VALUE_LIST;
    case Kind::Dict: return TW_VALUE_DICT;
    case Kind::Set: return TW_VALUE_SET;
    case Kind::FrozenSet: return TW_VALUE_FROZEN_SET;
    case Kind::Object: return TW_VALUE_OBJECT;
    default: return TW_VALUE_TENSOR;
  }
}

int64_t flags_of(const Leaf &leaf) {
  return leaf.flags | (leaf.attributes.present() ? TW_TENSOR_ATTRIBUTES : 0);
}

Values if_present(const Value &value) { return {&value, value.present() ? 1u : 0u}; }

// Decodes text that can't be handed out in place.
Bytes decoded(Value text) {
  if (text.is(Kind::String2)) return copy_of(text_of(text));
  // Reading from the source leaves no copy in the document.
  const Bytes stored = text.long_text() ? text.long_text()->source.read() : copy_of(text.text());
  if (text.is(Kind::String) && !is_utf8(stored.chars(), true))
    fail_damaged("a string in its pickle is not UTF-8");
  if (!text.is(Kind::Latin1)) return stored;
  const std::optional<Bytes> bytes = pickle::decode_latin1(stored.chars());
  if (!bytes) fail_damaged("some bytes in its pickle are wrongly encoded");
  return *bytes;
}

const Checkpoint &with_verified_pickles(const Checkpoint &checkpoint) {
  checkpoint.with_label([&] { checkpoint.document().verify_pickles(); });
  return checkpoint;
}

}  // namespace

Walk::Walk(const Checkpoint &checkpoint, const WalkSettings &settings)
    : checkpoint_(with_verified_pickles(checkpoint.stored())),
      document_(checkpoint.document()),
      flags_(settings.flags),
      budget_(document_.heap.budget()),
      tensors_(checkpoint_, settings) {}

// Steps -------------------------------------------------------------------------------------------

inline tw_step &Walk::add_step(int32_t action) {
  tw_step &step = steps_[count_++] = {};
  step.action = action;
  return step;
}

inline tw_value &Walk::make(int32_t kind) {
  tw_value &value = add_step(TW_STEP_MAKE).value;
  value.kind = kind;
  return value;
}

inline tw_value &Walk::make_and_keep(int32_t kind, uint32_t &id) {
  if (++last_id_ == kBeingMade) fail(TW_ERR_LIMIT, "its pickle holds too many values");
  tw_value &value = make(kind);
  steps_[count_ - 1].id = id = last_id_;
  return value;
}

// Adds a step that recalls the value `id` and returns true, or returns false if that value has not
// been made yet.
inline bool Walk::recall(uint32_t id) {
  if (id == kBeingMade) fail_damaged("a tuple in its pickle contains itself");
  if (id != 0) add_step(TW_STEP_RECALL).id = id;
  return id != 0;
}

tw_str Walk::held(Bytes text) {
  held_bytes_ += text.size;
  const std::string_view chars = held_texts_.emplace_back(std::move(text)).chars();
  return {chars.data(), chars.size()};
}

tw_tensor *Walk::held(Tensor tensor) {
  return held_tensors_.emplace_back(Handle(new tw_tensor{std::move(tensor)})).get();
}

// Values ------------------------------------------------------------------------------------------

inline uint32_t &Walk::id_of(Value value) {
  return value.is(Kind::Foreign) ? leaf_ids_[static_cast<uint32_t>(value.integer())]
                                 : node_ids_[value.node().id];
}

inline uint32_t &Walk::id_of_text(Value original, Value text) {
  // Two byte arrays may be made of the same bytes, and the same characters may be text and bytes.
  if (text.is(Kind::ByteArray) && original.is(Kind::Object)) return id_of(original);
  if (const std::optional<uint32_t> number = text.text_number())
    return (text.is_text() ? string_ids_ : bytes_ids_)[*number];
  const void *place = text.long_text();
  return other_ids_[{place ? place : text.text().data(), text.text_size(), text.kind()}];
}

inline void Walk::give_text(Value original, Value text) {
  uint32_t &id = id_of_text(original, text);
  if (recall(id)) return;
  if (text.is(Kind::ByteArray)) budget_.spend(static_cast<int64_t>(text.text_size()));
  const bool is_ready = !text.long_text() && !text.is(Kind::Latin1) &&
                        (!text.is(Kind::String2) || is_utf8(text.text()));
  const tw_str content =
      is_ready ? tw_str{text.text().data(), text.text_size()} : held(decoded(text));
  make_and_keep(kind_of(text), id).text = content;
}

inline bool Walk::give(Value value, bool whole) {
  switch (value.kind()) {
    case Kind::Int: make(TW_VALUE_INT).integer = value.integer(); return true;
    case Kind::Float: make(TW_VALUE_FLOAT).real = value.real(); return true;
    default: return give_other(value, whole);
  }
}

bool Walk::give_other(Value original, bool whole) {
  const Value value = meaning(original);
  if (value.is(Kind::Object) && value.object().role == Object::Role::Holder)
    return give(value.object().callable);
  if (value.has_node()) return give_container(value, whole);
  switch (value.kind()) {
    case Kind::Absent:
    case Kind::None: make(TW_VALUE_NONE); break;
    case Kind::Bool: make(TW_VALUE_BOOL).integer = value.integer(); break;
    case Kind::Int:
    case Kind::Float: return give(value);
    case Kind::Foreign: return give_tensor(value);
    case Kind::Global:
      if (uint32_t &id = other_ids_[{&value.global(), 0, Kind::Global}]; !recall(id))
        make_and_keep(TW_VALUE_GLOBAL, id).text = held(copy_of(qualified_name(value.global())));
      break;
    default: give_text(original, value);
  }
  return true;
}

bool Walk::give_container(Value value, bool whole) {
  uint32_t &id = id_of(value);
  if (recall(id)) return true;
  const Values items = value.node().items.values();
  if (value.is(Kind::Object)) return begin_making(value, {}, false);
  if (value.is(Kind::Tuple) || value.is(Kind::FrozenSet) || (whole && value.is(Kind::List)))
    return begin_making(value, items, whole);
  make_and_keep(kind_of(value), id);
  if (items.empty()) return true;
  filling_.push({value, items, id});
  return false;
}

bool Walk::give_tensor(Value value) {
  const Leaf &leaf = *document_.leaf(value);
  if (tensors_.is_left_out(leaf)) return give(Value::none());
  if (tensors_.as_object(leaf)) return give(leaf.wrapper);
  uint32_t &id = id_of(value);
  if (recall(id)) return true;
  if (tensors_.in_parts(leaf)) return begin_making(value, leaf.parts.node().items.values(), true);

  const bool lazy = flags_ & TW_TREE_LAZY;
  tw_tensor *tensor = nullptr;
  if (lazy) {
    tensor = held(tensors_.in_file(leaf));
  } else {
    WalkTensors::Owned &owned = tensors_.owned(leaf);
    if (!recall(owned.id)) make_and_keep(TW_VALUE_TENSOR, owned.id).tensor = held(owned.as_bytes());
    tensor = held(owned.as_tensor(leaf));
  }
  tw_value &made = make_and_keep(TW_VALUE_TENSOR, id);
  made.tensor = tensor;
  made.integer = flags_of(leaf);
  made.count = lazy ? 0 : 1;
  return begin_filling(value, id);
}

// The host language hashes dict keys and set members, which can take exponential time for shared
// tuples. So that work is charged to the budget.
void Walk::charge_for_hashing(Value key, int depth) {
  key = meaning(key);
  if (!key.has_node()) return;
  if (depth > kMaxKeyDepth) fail(TW_ERR_LIMIT, "the nesting of a dict's key is too deep");
  if (!key.is(Kind::Tuple) && !key.is(Kind::FrozenSet) && !key.is(Kind::Object)) return;
  // A torch.Size becomes the tuple in its arguments. Other objects are hashed by identity.
  if (key.is(Kind::Object)) {
    if (key.object().role == Object::Role::Sequence)
      charge_for_hashing(key.object().args, depth + 1);
    return;
  }
  const Values items = key.node().items.values();
  budget_.spend(static_cast<int64_t>(items.size_bytes()));
  for (const Value item : items) charge_for_hashing(item, depth + 1);
}

// Immutable values --------------------------------------------------------------------------------

inline bool Walk::begin_making(Value value, Values items, bool whole) {
  id_of(value) = kBeingMade;
  making_.push({value, items, 0, whole});
  return false;
}

void Walk::advance_making() {
  const size_t depth = making_.size();
  while (making_.size() == depth && has_room()) {
    Making &making = making_.back();
    const bool is_object = making.value.is(Kind::Object);
    if (making.position == (is_object ? 2 : making.items.size())) {
      finish_making(making);
      return making_.pop_back();
    }
    const uint32_t at = making.position++;
    const Value item = !is_object ? making.items[at]
                       : at == 0  ? making.value.object().callable
                                  : making.value.object().args;
    if (making.value.is(Kind::FrozenSet)) charge_for_hashing(item);
    give(item, making.whole);
  }
}

void Walk::finish_making(const Making &making) {
  uint32_t &id = id_of(making.value);
  tw_value &made = make_and_keep(kind_of(making.value), id);
  made.count = making.position;
  if (const Leaf *leaf = document_.leaf(making.value)) {
    made.text = tw_cstr(leaf->form);
    made.integer = flags_of(*leaf);
  } else if (!making.value.is(Kind::Object)) {
    return;
  }
  begin_filling(making.value, id);
}

// Mutable values ----------------------------------------------------------------------------------

// Starts filling the parts of an object or a tensor.
bool Walk::begin_filling(Value value, uint32_t id) {
  Filling filling{value, {}, id, 0, TW_OBJECT_ARGS};
  if (!open_next_part(filling)) return true;
  filling_.push(filling);
  return false;
}

// Returns false if there is no further part with content.
bool Walk::open_next_part(Filling &filling) const {
  if (const Leaf *leaf = document_.leaf(filling.value)) {
    if (std::exchange(filling.part, TW_OBJECT_STATE) != TW_OBJECT_STATE &&
        (flags_ & TW_TREE_ATTRIBUTES))
      filling.items = if_present(leaf->attributes);
  } else if (filling.value.is(Kind::Object)) {
    const Object &object = filling.value.object();
    while (filling.items.empty() && ++filling.part < TW_OBJECT_COUNT) {
      filling.items = filling.part == TW_OBJECT_KWARGS     ? if_present(object.kwargs)
                      : filling.part == TW_OBJECT_STATE    ? if_present(object.state)
                      : filling.part == TW_OBJECT_APPENDED ? object.items.values()
                                                           : object.entries.values();
    }
  }
  return !filling.items.empty();
}

void Walk::advance_filling() {
  // This reference is valid only until give() starts filling another value.
  Filling &filling = filling_.back();
  const bool has_keys = filling.value.is(Kind::Dict) || filling.part == TW_OBJECT_ASSIGNED;
  const bool is_set = filling.value.is(Kind::Set);
  while (!filling.items.empty() && filling.pending < kItemsPerFill) {
    if (!has_room()) return;
    const Value item = filling.items[0];
    const bool is_key = has_keys && filling.pending % 2 == 0;
    if (const Leaf *leaf = is_key ? document_.leaf(meaning(filling.items[1])) : nullptr;
        leaf && tensors_.is_left_out(*leaf)) {
      filling.items = filling.items.subspan(2);
      continue;
    }
    if ((is_key || is_set) && item.has_node()) charge_for_hashing(item);
    filling.items = filling.items.subspan(1);
    ++filling.pending;
    if (!give(item)) return;
  }
  tw_step &step = add_step(TW_STEP_FILL);
  step.id = filling.id;
  step.part = filling.part;
  step.value.count = std::exchange(filling.pending, 0);
  if (filling.items.empty() && !open_next_part(filling)) filling_.pop_back();
}

std::span<const tw_step> Walk::next() {
  if (std::exchange(failed_, true)) fail(TW_ERR_ARGUMENT, "the walk has already failed");
  count_ = 0;
  held_bytes_ = 0;
  held_texts_.clear();
  held_tensors_.clear();
  checkpoint_.with_label([&] {
    if (!std::exchange(started_, true)) give(document_.root);
    while (has_room() && !(making_.empty() && filling_.empty()))
      making_.empty() ? advance_filling() : advance_making();
  });
  failed_ = false;
  return {steps_.data(), count_};
}

}  // namespace tw
