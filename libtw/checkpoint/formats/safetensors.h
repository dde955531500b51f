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

// A file that torch.distributed.checkpoint may have written. Its note DCP_SHARDING_INFO gives the
// place of each tensor in a larger one, but not the shape of that.
struct PlacedSafetensors : SafetensorsFile {
  std::vector<Dims> offsets{};  // in step with the tensors, or empty without that note
  // Each value that is no tensor lies in front of the header, as a torch.save without a name.
  std::vector<Source> values{};
};

// Nothing if the file is no safetensors, with or without values in front.
std::optional<PlacedSafetensors> parse_placed_safetensors(const Source &file, Document &document);

// What a file's name or its index says that it holds.
enum class Holds { Unknown, WholeTensors, Slices };

// The file's tensors, without those of other ranks. If they are or may be slices, they raise when
// they are read. The file's notes become the document's.
Value read_alone(const PlacedSafetensors &file, Holds holds, Document &document);

// As in "shard-00002-model-00001-of-00003.safetensors", of which the first number counts ranks.
bool is_rank_safetensors_name(std::string_view name);

// Puts together the files with such names, which HuggingFaceStorageWriter(save_distributed=True)
// writes.
Value read_distributed_safetensors(const Folder &folder, Document &document);

}  // namespace tw
