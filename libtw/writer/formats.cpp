#include "writer/formats.h"

#include "checkpoint/document/name_table.h"
#include "core/text.h"

namespace tw {

std::span<const tw_value *const> flat_entries(const tw_value &value, std::string_view holder) {
  const auto refuse = [&](auto... what) {
    fail(TW_ERR_UNSUPPORTED, holder, " can't hold ", what...,
         ": it is a flat dict of dense tensors with string keys; flatten the value, or save it as "
         "one .pt");
  };
  // A state dict's attributes are only the versions of its modules.
  const bool is_ordered = class_of(value) == "collections.OrderedDict";
  const tw_value &dict = is_ordered ? *items_of(value)[TW_OBJECT_ASSIGNED] : value;
  if (dict.kind != TW_VALUE_DICT && !(is_ordered && dict.kind == TW_VALUE_NONE))
    refuse("this value");
  const auto items = items_of(dict);
  NameTable names;
  for (size_t i = 0; i < items.size(); i += 2) {
    if (items[i]->kind != TW_VALUE_STRING) refuse("a key that is no string");
    const std::string_view name = text_of(*items[i]);
    if (!is_utf8(name)) refuse("the key ", quote(name), ", which is not Unicode");
    if (items[i + 1]->kind != TW_VALUE_TENSOR || is_in_parts(*items[i + 1]))
      refuse("the value of ", quote(name));
    if (!names.insert(name).second)
      fail(TW_ERR_ARGUMENT, "the name ", quote(name), " is given twice");
  }
  return items;
}

std::vector<Outgoing> flat_tensors(const tw_value &value, std::string_view holder,
                                   const Output &output) {
  const auto entries = flat_entries(value, holder);
  std::vector<Outgoing> tensors;
  for (size_t i = 0; i < entries.size(); i += 2)
    tensors.push_back(output.outgoing(text_of(*entries[i]), tensor_of(*entries[i + 1])));
  return tensors;
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20) {
      out += {'\\', 'u', '0', '0', static_cast<char>('0' + c / 16), "0123456789abcdef"[c % 16]};
      continue;
    }
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  return out += '"';
}

}  // namespace tw
