#include "writer/carried_scheme.h"

#include <algorithm>

#include "checkpoint/document/values.h"
#include "checkpoint/quantized/config.h"
#include "checkpoint/quantized/part_notes.h"
#include "core/text.h"
#include "writer/formats.h"
#include "writer/values.h"

namespace tw {
namespace {

using quantized::Group;
using quantized::Part;

// torchao's list of the tensors that the metadata describes.
constexpr std::string_view kTensorNames = "tensor_names";

std::string json_scalar(Value value) {
  if (value.is(Kind::Bool)) return value.is_true() ? "true" : "false";
  if (value.is(Kind::Int)) return concat(value.integer());
  if (value.is(Kind::Float))
    return scalar_text({TW_VALUE_FLOAT, 0, value.real(), {}, nullptr, nullptr, 0});
  if (value.is(Kind::Global)) return json_string(value.global().name);
  return value.is_text() ? json_string(utf8_or_latin1(value.text())) : "null";
}

// A config from a pickle may hold objects, which become their attributes, and members of
// enumerations, which become their values.
void append_json(std::string &out, Value value, int depth = 0) {
  constexpr int kMaxDepth = 60;
  constexpr size_t kMaxBytes = 32 << 20;
  if (depth > kMaxDepth || out.size() > kMaxBytes)
    fail(TW_ERR_LIMIT, "the description of its quantization is too large to carry along");
  value = meaning(value);
  if (const std::optional<Values> entries = mapping_of(value)) {
    NameTable keys;
    out += '{';
    for (size_t i = 0; i < entries->size(); i += 2) {
      const Value key = (*entries)[i];
      if (!key.is_text() || !keys.insert(key.text()).second) continue;
      out += concat(keys.size() > 1 ? "," : "", json_scalar(key), ":");
      append_json(out, (*entries)[i + 1], depth + 1);
    }
    out += '}';
  } else if (const std::optional<Values> items = sequence_of(value)) {
    out += '[';
    for (size_t i = 0; i < items->size(); ++i)
      append_json(out += i > 0 ? "," : "", (*items)[i], depth + 1);
    out += ']';
  } else if (value.is(Kind::Object)) {
    const Value state = state_of(value);
    append_json(out, mapping_of(state) ? state : item_of(value.object().args, 0), depth + 1);
  } else {
    out += json_scalar(value);
  }
}

std::string json_text(Value value) {
  std::string text;
  append_json(text, value);
  return text;
}

// The groups whose codes are selected.
std::vector<const Group *> selected_groups(const Selection &selection) {
  std::vector<const Group *> groups;
  for (const Selection::Entry &entry : selection.entries) {
    if (!entry.group) continue;
    const auto first = std::ranges::find_if(entry.group->parts, [](const Part &part) {
      return part.index && !part.leaf->wrapper.present();
    });
    if (first != entry.group->parts.end() && first->index == entry.index)
      groups.push_back(entry.group);
  }
  return groups;
}

// Closing a document affects its storages, so the trial below must not share the input's.
Leaf with_own_storage(const Leaf &leaf) {
  Storage &storage = *leaf.storage;
  const std::optional<Source> unread = storage.unread(0, storage.size());
  return {leaf.layout,
          std::make_shared<Storage>(unread ? *unread : Source(storage.read(0, storage.size()))),
          leaf.offset};
}

// Opens the output as a reader would, without writing it.
Checkpoint open_trial(const Checkpoint &input, const Selection &selection,
                      const TextEntries &metadata) {
  const auto read = [&](Document &document) {
    pickle::Heap &heap = document.heap;
    const Value root = heap.container(Kind::Dict);
    for (const Selection::Entry &entry : selection.entries) {
      if (!entry.problem.empty()) continue;
      heap.assign(root, heap.text(Kind::String, entry.name),
                  document.add(with_own_storage(input.leaf(entry.index))));
    }
    for (const auto &[key, text] : metadata)
      document.annotations.emplace_back(heap.text(Kind::String, key),
                                        heap.text(Kind::String, text));
    return Content{"", root};
  };
  return Checkpoint(input.name(), read, false, {.limits = input.document().limits});
}

// Returns why a weight would not open as it does in the input, or an empty string if all would.
std::string first_change(const Checkpoint &input, const Selection &selection,
                         const TextEntries &metadata) {
  const Checkpoint trial = open_trial(input, selection, metadata);
  std::map<std::string, const Group *> by_codes;
  for (const Group &group : trial.groups().all) by_codes[group.name_of(group.parts[0])] = &group;
  for (const Group *group : selected_groups(selection)) {
    const Group *again = by_codes[selection.new_name(group->name_of(group->parts[0]))];
    const Leaf *before = input.document().leaf(group->weight);
    const Leaf *after = again ? trial.document().leaf(again->weight) : nullptr;
    if (before ? after && quantized::decode_alike(*before, *after) : again != nullptr) continue;
    return concat("in the output, the parts of ", quote(group->name()),
                  before ? " would no longer open as that weight" : " would pass for weights",
                  again && !after ? ": " + again->problem : "");
  }
  return "";
}

}  // namespace

bool is_carried_wrapper(const Leaf &part, const Group *group) {
  return group && part.wrapper.present();
}

std::string json_object(const TextEntries &entries) {
  std::string text;
  for (const auto &[key, value] : entries)
    text += concat(text.empty() ? "" : ",", json_string(key), ":", json_string(value));
  return concat("{", text, "}");
}

CarriedScheme::CarriedScheme(const Checkpoint &input) : input_(input) {
  if (input.groups().all.empty()) return;
  std::set<std::string_view> keys;
  for (const auto &[key, value] : input.document().annotations) keys.insert(key.text());
  for (const Group &group : input.groups().all) {
    if (keys.contains(group.name())) annotated_.insert(group.name());
    if (is_carried_wrapper(*group.parts[0].leaf, &group)) wrappers_.insert(group.name());
  }
  for (size_t i = 0; !annotated_.empty() && i < input.count(); ++i) {
    if (keys.contains(input.name(i))) annotated_.emplace(input.name(i));
  }
}

bool CarriedScheme::owns(std::string_view scalar) const {
  if (input_.groups().all.empty()) return false;
  if (scalar == quantized::kPartNotesKey || annotated_.contains(scalar)) return true;
  if (scalar == kTensorNames) return !annotated_.empty();
  for (size_t dot = 0; (dot = scalar.find('.', dot + 1)) != scalar.npos;) {
    if (wrappers_.contains(scalar.substr(0, dot))) return true;
  }
  return concat(".", scalar, ".").find(concat(".", quantized::kConfigKey, ".")) != scalar.npos;
}

void CarriedScheme::add_annotations(const Selection &selection, TextEntries &metadata) const {
  std::set<std::string, std::less<>> written;
  for (const Selection::Entry &entry : selection.entries)
    written.emplace(entry.group ? entry.group->name() : input_.name(entry.index));
  std::string names;
  for (const auto &[key, value] : input_.document().annotations) {
    // Each shard repeats the entries, so a name is erased at its first one.
    if (!value.is_text() || !annotated_.contains(key.text())) continue;
    if (written.erase(std::string(key.text())) == 0) continue;
    metadata.emplace_back(selection.new_name(key.text()), value.text());
    names += concat(names.empty() ? "" : ", ", json_string(metadata.back().first));
  }
  if (!names.empty()) metadata.emplace_back(kTensorNames, concat("[", names, "]"));
}

TextEntries CarriedScheme::metadata_for(const Selection &selection, Notes &notes) const {
  const std::vector<const Group *> groups = selected_groups(selection);
  if (groups.empty()) return {};
  const Document &document = input_.document();
  TextEntries metadata;
  input_.with_label([&] {
    if (const Value config = input_.groups().config; !config.is(Kind::None))
      metadata.emplace_back(quantized::kConfigKey, json_text(config));
    pickle::Heap heap(Limits().max_index_bytes);
    const Value part_notes = heap.container(Kind::List);
    for (const Group *group : groups) {
      const auto name_of = [&](const Part &part) {
        return selection.new_name(group->name_of(part));
      };
      note_parts(*group, document, name_of, part_notes, heap);
    }
    if (!items_in(part_notes).empty())
      metadata.emplace_back(quantized::kPartNotesKey, json_text(part_notes));
  });
  add_annotations(selection, metadata);

  const std::string change = first_change(input_, selection, metadata);
  if (!change.empty() && !document.raw)
    fail(TW_ERR_ARGUMENT, input_.name(), ": ", change,
         "; give a dtype to write its values, or convert it raw");
  if (!change.empty()) {
    notes.add(Notes::Kind::Loss, change);
  } else {
    notes.add(Notes::Kind::Change,
              concat("kept the stored parts of ", counted(groups.size(), "quantized weight"),
                     metadata.empty() ? "" : ", and put their scheme in the metadata"));
  }
  return metadata;
}

}  // namespace tw
