// One torch.save for each rank of a job, as verl and SkyRL write with FSDP.
#pragma once

#include "checkpoint/formats/file_names.h"
#include "checkpoint/formats/formats.h"

namespace tw {

// Returns nothing unless the folder's checkpoint is a set of rank files. If the folder also holds
// an optimizer's set, the model's set is read.
std::optional<Content> read_rank_folder(const Folder &folder, Document &document);

// Reads the files whose names match `pattern` with a rank in place of its '*'. Returns nothing if
// there are none.
std::optional<Content> read_rank_pattern(const Folder &folder, std::string_view pattern,
                                         Document &document);

// Throws unless `ranks`, which are sorted, count up from `first` without a gap.
void check_consecutive(const std::vector<int64_t> &ranks, int64_t first);

}  // namespace tw
