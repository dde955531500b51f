#include "writer/flat_losses.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "checkpoint/document/values.h"
#include "core/text.h"

namespace tw {
namespace {

using enum Notes::Kind;

// The safetensors package reads headers of up to 100 MB, and escaping can make text 6 times longer.
constexpr size_t kMaxMetadataBytes = 12'000'000;

std::string_view view_of(tw_str text) { return {text.data, text.size}; }

// Whether this is the entry in which a safetensors file names its framework.
bool is_framework_entry(const Checkpoint &checkpoint, const tw_scalar &scalar) {
  return view_of(scalar.name) == "format" &&
         std::ranges::any_of(checkpoint.document().annotations, [&](const auto &entry) {
           return entry.first.is_text("format") && entry.second.is_text(view_of(scalar.text));
         });
}

// A GGUF's vocabulary would become a header with an entry for each token, and still might not fit.
NameTable long_arrays_of(const Checkpoint &checkpoint, Notes &notes) {
  constexpr size_t kMaxItems = 1024;
  NameTable table;
  if (checkpoint.format() != std::string_view("gguf")) return table;
  Names names;
  const Values entries = entries_in(checkpoint.document().root);
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (items_in(entries[i + 1]).size() > kMaxItems)
      table.insert(names.emplace_back(entries[i].text()));
  }
  notes.add_list(Loss, "left out the metadata's long arrays, which a .pt would keep", names);
  return table;
}

}  // namespace

Items scalars_as_metadata(const Checkpoint &checkpoint, const OmitScalar &omit, ValueArena &arena,
                          Notes &notes) {
  // transformers looks for this entry.
  Items entries = {&arena.text("format"), &arena.text("pt")};
  NameTable keys;
  keys.insert("format");
  Names as_text, renamed, left_out;
  size_t size = 0;
  const NameTable long_arrays = long_arrays_of(checkpoint, notes);
  for (const tw_scalar &scalar : checkpoint.metadata()) {
    const std::string name(view_of(scalar.name));
    if (omit(name) || long_arrays.find(name.substr(0, name.rfind('.')))) continue;
    std::string text =
        scalar_text({scalar.kind, scalar.integer, scalar.real, scalar.text, nullptr, nullptr, 0});
    if (!is_utf8(name) || !is_utf8(text) || size + name.size() + text.size() > kMaxMetadataBytes) {
      left_out.push_back(name);
    } else if (is_framework_entry(checkpoint, scalar)) {
      entries[1] = &arena.text(std::move(text));
    } else {
      size += name.size() + text.size() + 1;
      keys.insert_numbered(name);
      const std::string key(keys[keys.size() - 1]);
      if (key != name) renamed.push_back(concat(name, " -> ", key));
      if (scalar.kind != TW_VALUE_STRING) as_text.push_back(name);
      entries.insert(entries.end(), {&arena.text(key), &arena.text(std::move(text))});
    }
  }
  const auto scalars = [](const Names &names) { return counted(names.size(), "scalar"); };
  notes.add_list(Loss, concat("kept ", scalars(as_text), " as text in the metadata"), as_text);
  notes.add_list(Change,
                 concat("renamed ", scalars(renamed), ", since `format` is safetensors' key"),
                 renamed);
  notes.add_list(Loss, concat("left out ", scalars(left_out), " that the header can't hold"),
                 left_out);
  return entries;
}

void note_lost_scalars(const Checkpoint &checkpoint, const OmitScalar &omit, Notes &notes) {
  Names names;
  for (const tw_scalar &scalar : checkpoint.metadata()) names.emplace_back(view_of(scalar.name));
  std::erase_if(names, omit);
  notes.add_list(Loss, "left out " + counted(names.size(), "scalar"), names);
}

void note_lost_unnamed_values(const tw_value &root, bool keeps_root_attributes, Notes &notes) {
  std::set<std::string> found;
  std::unordered_set<const tw_value *> seen;
  for (Items stack = {&root}; !stack.empty();) {
    const tw_value &value = *stack.back();
    stack.pop_back();
    if (value.kind == TW_VALUE_BYTES || value.kind == TW_VALUE_BYTE_ARRAY) found.emplace("bytes");
    if (value.kind == TW_VALUE_GLOBAL) found.emplace(text_of(value));
    if (value.count == 0 || value.kind == TW_VALUE_TENSOR || !seen.insert(&value).second) continue;
    const auto items = items_of(value);
    const bool is_dict = value.kind == TW_VALUE_DICT, is_object = value.kind == TW_VALUE_OBJECT;
    if (value.kind == TW_VALUE_SET || value.kind == TW_VALUE_FROZEN_SET) found.emplace("sets");
    if (is_object && items[TW_OBJECT_ASSIGNED]->count > 0 && items[TW_OBJECT_STATE]->count > 0 &&
        !(&value == &root && keeps_root_attributes)) {
      found.emplace("a dict's attributes, such as module versions");
    }
    // Skip a dict's keys and an object's class, which are not values.
    for (size_t i = is_dict || is_object; i < items.size(); i += 1 + is_dict)
      stack.push_back(items[i]);
  }
  notes.add_list(Loss, "left out other values", {found.begin(), found.end()});
}

}  // namespace tw
