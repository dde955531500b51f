// Writing checkpoints.
#pragma once

#include <functional>
#include <string>

#include "tw.h"

namespace tw {

// As tw_save_options.
struct SaveSettings {
  const char *format;
  const tw_value *metadata;
  tw_dtype float_dtype;
  bool plain_objects;
  std::function<void(int64_t done, int64_t total)> progress{};
};

void save(const std::string &path, const tw_value &value, const SaveSettings &settings);

}  // namespace tw
