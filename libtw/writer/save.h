// Writing checkpoints.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tw.h"

namespace tw {

struct OldFiles;

// As tw_save_options.
struct SaveSettings {
  const char *format = nullptr;
  const tw_value *metadata = nullptr;
  tw_dtype float_dtype = TW_DTYPE_UNKNOWN;
  bool plain_objects = false;
  uint64_t max_shard_bytes = 0;
  std::function<void(int64_t done, int64_t total)> progress{};
  // Is called before anything is written, and may throw to keep the old files.
  std::function<void(const OldFiles &)> approve{};
  // Is called, and may throw likewise, when conversion rounds most of a tensor's elements to zero.
  std::function<void(std::string_view name)> approve_erasure{};
};

struct Saved {
  std::string path;                 // of the file, or of the shards' index
  std::vector<std::string> zeroed;  // the tensors in which conversion rounded elements to zero
};

// "torch-zip", "safetensors" or "npz": the one that is `given`, or else that of the extension.
std::string_view format_of(std::string_view path, const char *given);

// The shard of each tensor, given their sizes. Shards keep the order, and a tensor that is larger
// than `max_bytes` gets one of its own. A `max_bytes` of 0 is no limit.
std::vector<size_t> assign_shards(const std::vector<int64_t> &sizes, uint64_t max_bytes);

Saved save(const std::string &path, const tw_value &value, const SaveSettings &settings);

}  // namespace tw
