// Writing checkpoints.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tw.h"

namespace tw {

struct OldFiles;

// The fields correspond to those of tw_save_options, except for the last three.
struct SaveSettings {
  const char *format = nullptr;
  const tw_value *metadata = nullptr;
  tw_dtype float_dtype = TW_DTYPE_UNKNOWN;
  bool plain_objects = false;
  uint64_t max_shard_bytes = 0;
  std::function<void(int64_t done, int64_t total)> progress{};
  // For a .pt or an .npz, the text of the record kSchemeRecord, if it is to have one.
  std::string scheme_record{};
  // This callback runs before anything is written, and may throw to keep the old files.
  std::function<void(const OldFiles &)> approve{};
  // This callback runs when conversion rounds most of a tensor's elements to zero, and may also
  // throw.
  std::function<void(std::string_view name)> approve_erasure{};
};

struct Saved {
  std::string path;                 // of the file, or of the shards' index
  std::vector<std::string> zeroed;  // the tensors in which conversion rounded elements to zero
};

// Returns "torch-zip", "safetensors" or "npz": `given` if it is not null, or else the format of the
// path's extension.
std::string_view format_of(std::string_view path, const char *given);

// The shard of each tensor, given their sizes. Shards keep the order, and a tensor that is larger
// than `max_bytes` gets one of its own. A `max_bytes` of 0 is no limit.
std::vector<size_t> assign_shards(const std::vector<int64_t> &sizes, uint64_t max_bytes);

Saved save(const std::string &path, const tw_value &value, const SaveSettings &settings);

}  // namespace tw
