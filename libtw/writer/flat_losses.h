// What becomes of a checkpoint's values other than tensors, when it is written as a flat dict.
#pragma once

#include "checkpoint/checkpoint.h"
#include "writer/notes.h"
#include "writer/values.h"

namespace tw {

// Whether the caller accounts for the scalar of this name in another way.
using OmitScalar = std::function<bool(std::string_view name)>;

// The checkpoint's scalars as the metadata of a safetensors file.
Items scalars_as_metadata(const Checkpoint &checkpoint, const OmitScalar &omit, ValueArena &arena,
                          Notes &notes);

// Notes that the checkpoint's scalars are left out, for a format that has no place for them.
void note_lost_scalars(const Checkpoint &checkpoint, const OmitScalar &omit, Notes &notes);

// Notes the values under `root` that are neither tensors nor scalars, and so have no names.
// `keeps_root_attributes` says that the attributes of `root` itself are written.
void note_lost_unnamed_values(const tw_value &root, bool keeps_root_attributes, Notes &notes);

}  // namespace tw
