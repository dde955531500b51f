// One torch.save for each rank of a job, as verl and SkyRL write with FSDP.
#pragma once

#include "checkpoint/formats/file_names.h"
#include "checkpoint/formats/formats.h"

namespace tw {

// Nothing unless the folder's checkpoint is such a set of files. Beside the files of an optimizer,
// it is the model's.
std::optional<Content> read_rank_folder(const Folder &folder, Document &document);

// The files whose names have a rank where `pattern` has a '*'. Nothing if there are none.
std::optional<Content> read_rank_pattern(const Folder &folder, std::string_view pattern,
                                         Document &document);

// Throws unless `ranks`, which are sorted, count up from `first` without a gap.
void check_consecutive(const std::vector<int64_t> &ranks, int64_t first);

}  // namespace tw
