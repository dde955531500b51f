#include "writer/save.h"

#include <algorithm>

#include "checkpoint/name_table.h"
#include "core/text.h"
#include "writer/formats.h"

namespace tw {
namespace {

std::string_view format_of(std::string_view path, const char *given) {
  constexpr std::pair<std::string_view, std::string_view> kEndings[] = {
      {".safetensors", "safetensors"},
      {".npz", "npz"},
      {".pt", "torch-zip"},
      {".pth", "torch-zip"},
      {".bin", "torch-zip"},
      {".ckpt", "torch-zip"},
      {".tar", "torch-zip"}};
  for (const auto &[ending, format] : kEndings) {
    if (given ? format == given : path.ends_with(ending)) return format;
  }
  if (given)
    fail(TW_ERR_ARGUMENT, "the format is ", quote(given), ", not torch-zip, safetensors or npz");
  fail(TW_ERR_ARGUMENT,
       "its extension names no format; end it in .pt, .safetensors or .npz, or give the format");
}

bool is_ordered_dict(const tw_value &value) {
  if (value.kind != TW_VALUE_OBJECT) return false;
  const tw_value &type = *items_of(value)[TW_OBJECT_CALLABLE];
  return type.kind == TW_VALUE_GLOBAL && text_of(type) == "collections.OrderedDict";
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

std::vector<NamedTensor> flat_tensors(const tw_value &value, std::string_view format) {
  const auto refuse = [&](auto... what) {
    fail(TW_ERR_UNSUPPORTED, format, " can't hold ", what...,
         ": it is a flat dict of dense tensors with string keys; flatten the value, or save it as "
         ".pt");
  };
  // A state dict's attributes are only the versions of its modules.
  const tw_value &dict = is_ordered_dict(value) ? *items_of(value)[TW_OBJECT_ASSIGNED] : value;
  if (dict.kind != TW_VALUE_DICT && !(&dict != &value && dict.kind == TW_VALUE_NONE))
    refuse("this value");
  const auto items = items_of(dict);
  std::vector<NamedTensor> tensors;
  NameTable names;
  for (size_t i = 0; i < items.size(); i += 2) {
    if (items[i]->kind != TW_VALUE_STRING) refuse("a key that is no string");
    const std::string_view name = text_of(*items[i]);
    if (!is_utf8(name)) refuse("the key ", quote(name), ", which is not Unicode");
    if (items[i + 1]->kind != TW_VALUE_TENSOR || is_in_parts(*items[i + 1]))
      refuse("the value of ", quote(name));
    if (!names.insert(name).second)
      fail(TW_ERR_ARGUMENT, "the name ", quote(name), " is given twice");
    tensors.push_back({name, tensor_of(*items[i + 1])});
  }
  return tensors;
}

void save(const std::string &path, const tw_value &value, const SaveSettings &settings) {
  const auto write = [&] {
    const std::string_view format = format_of(path, settings.format);
    if (settings.metadata && format != "safetensors") {
      fail(TW_ERR_UNSUPPORTED, format,
           " can't hold metadata beside the value; only safetensors does");
    }
    Output output(path, settings);
    if (format == "safetensors") {
      write_safetensors(value, settings.metadata, output);
    } else if (format == "npz") {
      write_npz(value, output);
    } else {
      write_torch_zip(value, output);
    }
    output.commit();
  };
  with_context([&] { return file_label(path); }, write);
}

}  // namespace tw
