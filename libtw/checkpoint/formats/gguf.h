// GGUF, the format of llama.cpp. A model is one file, or several that are named like
// "model-00002-of-00003.gguf".
#pragma once

#include "checkpoint/formats/file_names.h"
#include "checkpoint/formats/formats.h"

namespace tw {

bool is_gguf(std::string_view start);

// Returns one dict with the tensors and the metadata. A quantized tensor is there as the bytes of
// its blocks: see quantized/ggml.h.
//
// If the model is split, `file` may be any of its parts. The others are found from `folder`, which
// ends in '/', and from the file's `name`. Both are empty for a file that has no path.
Value read_gguf(const Source &file, const std::string &folder, std::string_view name,
                Document &document);

// Returns a file of the folder's GGUF model, if it holds one. Throws if it holds several.
std::optional<std::string> choose_gguf_file(const Folder &folder);

}  // namespace tw
