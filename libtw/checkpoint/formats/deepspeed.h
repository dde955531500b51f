// DeepSpeed's ZeRO, which cuts one flat copy of all parameters among its ranks. libtw doesn't put
// that together, and only makes sure that no part of it passes for the model.
#pragma once

#include "checkpoint/document/document.h"
#include "checkpoint/formats/file_names.h"

namespace tw {

// Throws if the folder holds the ranks' files, or holds only a subfolder that does.
void refuse_zero_folder(const Folder &folder);

// If `root` is what stage 3 saves as a model's state, its placeholders raise when they are read.
void mark_zero_placeholders(Value root, Document &document);

}  // namespace tw
