// A note is {"name": ..., "type": "Q4_K"} for GGUF's blocks, and for a wrapper it is
// {"name": ..., "class": ..., "dtype": ..., "shape": ..., "attributes": ...}. In the attributes,
// every value but a scalar is an object whose one key gives its kind:
//   {"tensor": name}, {"global": [module, name]}, {"tuple": items}, {"list": items},
//   {"dict": keys and values}, {"call" or "instance": [callable, arguments, state]}.
#include "checkpoint/quantized/part_notes.h"

#include <algorithm>

#include "checkpoint/document/json.h"
#include "checkpoint/document/values.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/quantized/config.h"
#include "core/text.h"

namespace tw::quantized {
namespace {

using Form = pickle::Object::Form;

// These bound the work for attributes that are shared or cyclic. Real ones are far smaller.
constexpr int kMaxDepth = 12;
constexpr size_t kMaxValues = 4096, kMaxAttributes = 256;

constexpr std::pair<std::string_view, Kind> kContainers[] = {
    {"tuple", Kind::Tuple}, {"list", Kind::List}, {"dict", Kind::Dict}};

class Encoder {
 public:
  Encoder(const Group &group, const Document &document,
          const std::function<std::string(const Part &)> &name_of, pickle::Heap &heap)
      : group_(group), document_(document), name_of_(name_of), heap_(heap) {}

  Value name(const Part &part) { return heap_.text(Kind::String, name_of_(part)); }

  // Whatever has no encoding becomes None.
  Value encode(Value value, int depth = 0) {
    value = meaning(value);
    if (depth > kMaxDepth || ++count_ > kMaxValues) return Value::none();
    if (value.is_text() || (value.kind() >= Kind::Bool && value.kind() <= Kind::Float))
      return value;
    if (const Leaf *leaf = document_.leaf(value)) {
      const auto part = std::ranges::find(group_.parts, leaf, &Part::leaf);
      return part == group_.parts.end() ? Value::none() : heap_.dict({{"tensor", name(*part)}});
    }
    if (value.is(Kind::Global)) {
      const Value names[] = {{Kind::String, value.global().module},
                             {Kind::String, value.global().name}};
      return heap_.dict({{"global", heap_.container(Kind::List, names)}});
    }
    if (const auto entries = mapping_of(value)) return tagged("dict", *entries, depth);
    if (const auto items = sequence_of(value))
      return tagged(value.is(Kind::List) ? "list" : "tuple", *items, depth);
    if (!value.is(Kind::Object)) return Value::none();
    const pickle::Object &object = value.object();
    const Value fields[] = {object.callable, object.args, object.state};
    return tagged(object.form == Form::Instance ? "instance" : "call", fields, depth);
  }

 private:
  Value tagged(std::string_view tag, Values items, int depth) {
    const Value list = heap_.container(Kind::List);
    for (const Value item : items.first(std::min(items.size(), kMaxValues)))
      heap_.append(list.node().items, encode(item, depth + 1));
    return heap_.dict({{tag, list}});
  }

  const Group &group_;
  const Document &document_;
  const std::function<std::string(const Part &)> &name_of_;
  pickle::Heap &heap_;
  size_t count_ = 0;
};

class Restorer {
 public:
  Restorer(const Named &stored, Document &document)
      : stored_(stored), document_(document), heap_(document.heap) {}

  Named restored;

  void restore(Value note) {
    const Value name = lookup(note, "name"), type = lookup(note, "type");
    if (!name.is_text()) return;
    lacks_tensor_ = false;
    const std::optional<Leaf> leaf = type.is_text() ? blocks(name, type) : wrapper(note);
    if (leaf && restored.names.insert(name.text()).second)
      restored.values.push_back(document_.add(Leaf(*leaf)));
  }

 private:
  Value tensor_named(Value name) {
    for (const Named *table : {&std::as_const(restored), &stored_}) {
      const auto index = name.is_text() ? table->names.find(name.text()) : std::nullopt;
      if (index) return table->values[*index];
    }
    lacks_tensor_ = true;
    return Value::none();
  }

  std::optional<Leaf> blocks(Value name, Value type) {
    const Leaf *stored = document_.leaf(tensor_named(name));
    if (!stored) return std::nullopt;
    Leaf leaf = *stored;
    // The heap's copy includes the final NUL.
    const std::string text = printable(type.text(), 64);
    leaf.scheme = heap_.text(Kind::String, {text.c_str(), text.size() + 1}).text().data();
    return leaf;
  }

  std::optional<Leaf> wrapper(Value note) {
    const Value type = decode(lookup(note, "class")), dtype = lookup(note, "dtype"),
                attributes = decode(lookup(note, "attributes"));
    const std::optional<Dims> shape = dims_of(lookup(note, "shape"));
    if (lacks_tensor_ || !dtype.is_text() || !shape || !attributes.is(Kind::Dict))
      return std::nullopt;
    Leaf leaf = Leaf::unreadable(dtype_named(dtype.text()), *shape, "it wraps other tensors");
    leaf.attributes = attributes;
    leaf.wrapper = heap_.object(Form::Instance, type, heap_.container(Kind::Tuple));
    leaf.wrapper.object().state = attributes;
    return leaf;
  }

  // The depth of the recursion is that of the JSON, which its parser has limited.
  Value decode(Value value) {
    if (!value.has_node()) return value.present() ? value : Value::none();
    const Values entry = entries_in(value);
    if (entry.size() != 2) return Value::none();
    const Value tag = entry[0];
    if (tag.is_text("tensor")) return tensor_named(entry[1]);
    std::vector<Value> items;
    for (const Value item : items_in(entry[1])) items.push_back(decode(item));
    if (tag.is_text("global") && items.size() == 2 && items[0].is_text() && items[1].is_text())
      return heap_.global(items[0].text(), items[1].text());
    for (const auto &[name, kind] : kContainers) {
      if (tag.is_text(name) && (kind != Kind::Dict || items.size() % 2 == 0))
        return heap_.container(kind, items);
    }
    if (items.size() != 3 || !items[1].is(Kind::Tuple)) return Value::none();
    const Value object =
        heap_.object(tag.is_text("instance") ? Form::Instance : Form::Call, items[0], items[1]);
    if (!items[2].is(Kind::None)) object.object().state = items[2];
    return object;
  }

  const Named &stored_;
  Document &document_;
  pickle::Heap &heap_;
  bool lacks_tensor_ = false;
};

}  // namespace

void note_parts(const Group &group, const Document &document,
                const std::function<std::string(const Part &)> &name_of, Value notes,
                pickle::Heap &heap) {
  // The inner wrappers go first, so that each note names only tensors that exist by then.
  for (auto part = group.parts.rbegin(); part != group.parts.rend(); ++part) {
    const Leaf &leaf = *part->leaf;
    Encoder encoder(group, document, name_of, heap);
    if (leaf.wrapper.present()) {
      heap.append(notes.node().items,
                  heap.dict({{"name", encoder.name(*part)},
                             {"class", encoder.encode(leaf.wrapper.object().callable)},
                             {"dtype", {Kind::String, info(leaf.layout.dtype).name}},
                             {"shape", heap.sequence(leaf.layout.shape)},
                             {"attributes", encoder.encode(leaf.attributes)}}));
    } else if (leaf.scheme) {
      heap.append(notes.node().items, heap.dict({{"name", encoder.name(*part)},
                                                 {"type", {Kind::String, leaf.scheme}}}));
    }
  }
}

Named restore_parts(const Named &stored, Document &document) {
  const Value text = annotation(document, kPartNotesKey);
  if (!text.is_text()) return {};
  Restorer restorer(stored, document);
  for (const Value note : items_in(decode_json(text.text(), kPartNotesKey, document.heap))) {
    try {
      restorer.restore(note);
    } catch (const Error &error) {
      if (error.status() == TW_ERR_SHAPE) fail_damaged("its ", kPartNotesKey, ": ", error.what());
      throw;
    }
  }
  return std::move(restorer.restored);
}

std::vector<std::string> inner_tensors(const Leaf &leaf, const Document &document) {
  std::vector<std::string> names;
  const Values entries = leaf.wrapper.present() ? entries_in(leaf.attributes) : Values();
  for (size_t i = 0; i < std::min(entries.size(), 2 * kMaxAttributes); i += 2) {
    if (entries[i].is_text() && document.leaf(meaning(entries[i + 1])))
      names.emplace_back(entries[i].text());
  }
  return names;
}

}  // namespace tw::quantized
