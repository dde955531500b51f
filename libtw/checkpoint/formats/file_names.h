// What the names of a folder's files say about them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

using Names = std::vector<std::string>;

struct Folder {
  // `location` ends in '/'.
  explicit Folder(std::string location);

  bool has(std::string_view name) const;
  Names where(bool (*wanted)(std::string_view name)) const;

  // Nothing if `name` is no folder, or can't be listed.
  std::optional<Folder> subfolder(std::string_view name) const;

  std::string path;
  Names names;  // sorted, and without the "._" files that macOS leaves beside others
};

// Whether the extension is one that checkpoints have.
bool is_checkpoint_name(std::string_view name);
// The same, or a name that files of other kinds have too, such as "scaler.pkl".
bool may_be_checkpoint_name(std::string_view name);

// As in "model.safetensors.index.json" and "model.safetensors.index.fp16.json".
bool is_index_name(std::string_view name);

// Whether a trainer keeps its own state under this name, and no weights.
bool is_trainer_state_name(std::string_view name);

// A name, cut around a number in it.
struct Numbered {
  std::string_view before;
  int64_t number;
  std::string_view after;
};

// The number that starts at `position`, if one does.
std::optional<Numbered> number_at(std::string_view name, size_t position);

// The number between `before` and `after`, if the name is nothing but those three.
std::optional<int64_t> number_between(std::string_view name, std::string_view before,
                                      std::string_view after);

// The parts of "model-00002-of-00005.bin" or "model-2-of-5.bin". `after` starts with "-of-".
struct ShardName : Numbered {
  int64_t count;
};
std::optional<ShardName> shard_name(std::string_view name);

}  // namespace tw
