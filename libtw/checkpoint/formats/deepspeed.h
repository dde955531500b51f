// DeepSpeed's ZeRO, which partitions one flat copy of all parameters among its ranks. libtw doesn't
// reassemble that copy. It only makes sure that no partition is mistaken for the model.
#pragma once

#include "checkpoint/document/document.h"
#include "checkpoint/formats/file_names.h"

namespace tw {

// Throws if the folder holds the ranks' files, or holds only a subfolder that does.
void refuse_zero_folder(const Folder &folder);

// If `root` is a model's state as ZeRO stage 3 saves it, makes its placeholder tensors unreadable.
void mark_zero_placeholders(Value root, Document &document);

}  // namespace tw
