// The folders of torch.distributed.checkpoint.
#pragma once

#include "checkpoint/document/document.h"
#include "checkpoint/formats/file_names.h"

namespace tw {

bool is_chunk_file_name(std::string_view name);
bool is_metadata_name(std::string_view name);

// `folder` must hold both chunk files and metadata files.
Value read_distributed(const Folder &folder, Document &document);

// Reads the values that one metadata file describes. In a single rank's metadata, a tensor that is
// only a slice raises when it is read.
Value read_metadata_file(const Source &file, const std::string &folder, std::string_view name,
                         Document &document);

}  // namespace tw
