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

  // Returns nothing if `name` is not a folder, or can't be listed.
  std::optional<Folder> subfolder(std::string_view name) const;

  std::string path;
  Names names;  // sorted, and without the "._" files that macOS leaves beside others
};

// Whether the extension is one that checkpoints have.
bool is_checkpoint_name(std::string_view name);
// Like is_checkpoint_name(), but also accepts extensions that other kinds of file share, as in
// "scaler.pkl".
bool may_be_checkpoint_name(std::string_view name);

// Whether `name` is that of a sharded model's index, such as "model.safetensors.index.json" or
// "model.safetensors.index.fp16.json".
bool is_index_name(std::string_view name);

// Whether trainers use this name for their own state, such as the optimizer's, and not for weights.
bool is_trainer_state_name(std::string_view name);

// A name, split around a number in it.
struct Numbered {
  std::string_view before;
  int64_t number;
  std::string_view after;
};

// The number that starts at `position`, if one does.
std::optional<Numbered> number_at(std::string_view name, size_t position);

// Returns the number in `name`, if `name` is exactly `before`, a number and `after`.
std::optional<int64_t> number_between(std::string_view name, std::string_view before,
                                      std::string_view after);

// The parts of "model-00002-of-00005.bin" or "model-2-of-5.bin". `after` starts with "-of-".
struct ShardName : Numbered {
  int64_t count;
};
std::optional<ShardName> shard_name(std::string_view name);

}  // namespace tw
