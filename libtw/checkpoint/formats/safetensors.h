// safetensors, for the readers of checkpoints that are made of such files.
#pragma once

#include <vector>

#include "checkpoint/formats/file_names.h"
#include "checkpoint/formats/formats.h"

namespace tw {

struct SafetensorsFile {
  Value tensors;  // a dict
  Values notes;   // the keys and values of its __metadata__
};

SafetensorsFile parse_safetensors(const Source &file, Document &document);

// A file that torch.distributed.checkpoint may have written. Its metadata entry DCP_SHARDING_INFO
// gives the offset of each tensor within a larger tensor, but not the larger tensor's shape.
struct PlacedSafetensors : SafetensorsFile {
  std::vector<Dims> offsets{};  // one for each tensor, or empty without DCP_SHARDING_INFO
  // The values that are not tensors. Each lies before the header, as a torch.save without a name.
  std::vector<Source> values{};
};

// Returns nothing unless the file is safetensors, with or without torch.save values in front.
std::optional<PlacedSafetensors> parse_placed_safetensors(const Source &file, Document &document);

// What a file holds, according to its name or its index.
enum class Holds { Unknown, WholeTensors, Slices };

// Returns this file's tensors, without reading other ranks' files. Tensors that are or may be
// slices raise when they are read. The file's metadata is added to the document.
Value read_alone(const PlacedSafetensors &file, Holds holds, Document &document);

// Whether `name` is like "shard-00002-model-00001-of-00003.safetensors", in which the first number
// is the rank.
bool is_rank_safetensors_name(std::string_view name);

// Reassembles the tensors of the files with such names, which
// HuggingFaceStorageWriter(save_distributed=True) writes.
Value read_distributed_safetensors(const Folder &folder, Document &document);

}  // namespace tw
