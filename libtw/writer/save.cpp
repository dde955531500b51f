#include "writer/save.h"

#include "core/text.h"
#include "writer/formats.h"
#include "writer/plain_value.h"
#include "writer/replacement.h"

namespace tw {
namespace {

// A flat dict, cut into smaller ones.
struct Shards {
  std::vector<const tw_value *> values;
  WeightMap weight_map;
};

// Gives no shards if the value fits in one file.
Shards split(const tw_value &value, uint64_t max_bytes, const Output &output, ValueArena &arena) {
  if (max_bytes == 0) return {};
  const auto entries = flat_entries(value, "a sharded model");
  std::vector<int64_t> sizes;
  for (const Outgoing &tensor : flat_tensors(value, "a sharded model", output))
    sizes.push_back(tensor.size());
  const std::vector<size_t> shard_of = assign_shards(sizes, max_bytes);
  if (shard_of.empty() || shard_of.back() == 0) return {};

  Shards shards;
  std::vector<Items> dicts(shard_of.back() + 1);
  shards.weight_map.tensor_names.resize(dicts.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    dicts[shard_of[i]].insert(dicts[shard_of[i]].end(), {entries[2 * i], entries[2 * i + 1]});
    shards.weight_map.tensor_names[shard_of[i]].push_back(text_of(*entries[2 * i]));
    shards.weight_map.total_bytes = add_size(shards.weight_map.total_bytes, sizes[i]);
  }
  for (Items &dict : dicts) shards.values.push_back(&arena.dict_like(value, std::move(dict)));
  return shards;
}

Saved write_model(const std::string &path, const tw_value &given, const SaveSettings &settings) {
  const std::string_view format = format_of(path, settings.format);
  if (settings.metadata && format != "safetensors") {
    fail(TW_ERR_UNSUPPORTED, format,
         " can't hold metadata beside the value; only safetensors does");
  }
  check_float_dtype(settings.float_dtype);
  ValueArena arena;
  const bool makes_plain = settings.plain_objects && format == "torch-zip";
  const tw_value &value = makes_plain ? whole_plain_value(given, arena) : given;
  Output output(settings);
  const Shards shards = split(value, settings.max_shard_bytes, output, arena);
  Replacement replacement(path, shards.values.size());
  if (settings.approve) settings.approve(replacement.old_files());

  const auto write_file = [&](const tw_value &content) {
    output.start(replacement.next_file());
    if (format == "safetensors") {
      write_safetensors(content, settings.metadata, output);
    } else if (format == "npz") {
      write_npz(content, settings.scheme_record, output);
    } else {
      write_torch_zip(content, settings.scheme_record, output);
    }
    output.finish();
  };
  if (shards.values.empty()) {
    write_file(value);
    replacement.commit_single();
    return {path, output.zeroed()};
  }
  output.expect_in_all(shards.weight_map.total_bytes);
  for (const tw_value *shard : shards.values) write_file(*shard);
  replacement.commit_shards(shards.weight_map);
  return {path.substr(0, path.rfind('/') + 1) + replacement.index_name(), output.zeroed()};
}

}  // namespace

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
       "its extension names no format; end it in .pt, .pth, .bin, .ckpt, .tar, .safetensors or "
       ".npz");
}

std::vector<size_t> assign_shards(const std::vector<int64_t> &sizes, uint64_t max_bytes) {
  std::vector<size_t> shard_of;
  uint64_t used = 0;
  for (size_t shard = 0; const uint64_t size : sizes) {
    if (max_bytes > 0 && !shard_of.empty() && (used > max_bytes || size > max_bytes - used)) {
      ++shard;
      used = 0;
    }
    used += size;
    shard_of.push_back(shard);
  }
  return shard_of;
}

Saved save(const std::string &path, const tw_value &value, const SaveSettings &settings) {
  return with_context([&] { return file_label(path); },
                      [&] { return write_model(path, value, settings); });
}

}  // namespace tw
