// Keeps a conversion from destroying the only copy of anything in its input.
#pragma once

#include "checkpoint/checkpoint.h"
#include "writer/notes.h"
#include "writer/replacement.h"

namespace tw {

// Throws if any of `old_files` is a file of `input`, under any path, unless the output replaces the
// whole input and loses nothing of it. `losses` lists what the conversion itself loses.
void check_input_survives(const Checkpoint &input, const OldFiles &old_files, Names losses);

// Whether a value is a dict of tensors with string keys, and nothing else.
bool is_flat_dict(const Document &document, Value value);

}  // namespace tw
