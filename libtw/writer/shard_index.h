// The files of a sharded model: their names, as transformers gives them, and the JSON index.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

// For "model.bin", these are "model-00001-of-00003.bin" and so on. `tag` follows "model".
std::vector<std::string> shard_names(std::string_view name, size_t count,
                                     std::string_view tag = "");

// The name of the index that stands for the file `name` in `folder`.
std::string index_name(const std::string &folder, std::string_view name);

// Whether `name` is numbered as a shard is, and lies directly in its folder.
bool is_shard_name(std::string_view name);

struct WeightMap {
  std::vector<std::vector<std::string_view>> tensor_names;  // for each shard
  int64_t total_bytes = 0;

  std::string as_json(std::span<const std::string> file_names) const;
};

struct IndexContent {
  std::set<std::string> file_names;
  bool has_other_entries = false;  // besides the weight map and the totals
};

// Returns nothing if there is no such file, or if the file is not an index. Throws if the file
// can't be read.
std::optional<IndexContent> read_index(const std::string &path);

}  // namespace tw
