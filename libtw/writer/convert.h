// Writing an open checkpoint in another form, and reporting what that changed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "writer/save.h"

namespace tw {

// The fields correspond to those of tw_convert_options.
struct ConvertSettings {
  SaveSettings save;  // the conversion sets the metadata and the approval callbacks itself
  bool skip_unreadable = false;
  std::vector<std::string_view> include{}, exclude{}, strip_prefixes{};
  std::function<std::string(std::string_view)> map_name{};
};

// The fields correspond to those of tw_report.
struct Report {
  std::string path;
  size_t tensor_count = 0, shard_count = 0;
  int64_t byte_count = 0;
  std::vector<std::string> notes;
};

Report convert(const Checkpoint &checkpoint, const std::string &path,
               const ConvertSettings &settings);

}  // namespace tw
