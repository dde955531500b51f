// The weights of a GGUF model as transformers has them. llama.cpp's converter renames the tensors,
// leaves out a tied head, and for some architectures permutes the rows of Q and K.
#pragma once

#include "model/import/weights.h"

namespace tw::model {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Returns the tensors of `file` under the names of the program's `weights`, with the converter's
// changes undone. A tensor that has no counterpart in transformers keeps its name.
//
// Returns nothing if `file` is neither a GGUF nor converted from one, or if the program itself uses
// GGUF's names. Throws if it isn't known what the converter does to the file's architecture.
std::optional<NamedTensors> from_gguf(const Checkpoint &file, std::span<const Weight> weights);

}  // namespace tw::model
