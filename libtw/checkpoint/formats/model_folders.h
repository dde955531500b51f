// The folders that transformers, diffusers and PEFT write.
#pragma once

#include "checkpoint/document/document.h"
#include "checkpoint/formats/file_names.h"

namespace tw {

// Whether transformers, diffusers or PEFT gives a model's weights this name.
bool is_model_file_name(std::string_view name);

// The file or the index that those libraries would read, if the folder has one.
std::optional<std::string> choose_model_file(const Folder &folder, Document &document);

// Warns of the weight files in `folder` that were not read. `chosen` is the file that was read, or
// the first of several. Other formats and precisions of the same model are not reported.
void report_other_weights(const Folder &folder, std::string_view chosen, Document &document);

// The subfolders that hold a model under a name that those libraries, verl or torch use.
Names model_subfolders(const Folder &folder);

[[noreturn]] void fail_several_checkpoints(std::string_view one, std::string_view another);

}  // namespace tw
