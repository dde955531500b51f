// GGUF's quantized tensors. Each is stored as one uint8 tensor, whose last dimension holds the
// blocks of a row, and whose Leaf::scheme names its type.
#pragma once

#include "checkpoint/quantized/scheme.h"

namespace tw::quantized {

// Returns a tensor that is listed, and that raises an error about its `type` when it is read.
Leaf of_undecoded_ggml_type(const Dims &shape, std::string_view type);

std::optional<Joined> join_ggml(const Siblings &siblings, std::string_view suffix);

}  // namespace tw::quantized
