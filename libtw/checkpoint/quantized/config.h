// Finds the `quantization_config` of a checkpoint.
#pragma once

#include <string>
#include <string_view>

#include "checkpoint/containers/archive.h"
#include "checkpoint/document/document.h"

namespace tw::quantized {

// The key of a config in config.json, in a file's metadata and in a saved dict.
inline constexpr std::string_view kConfigKey = "quantization_config";

// A .pt and an .npz have no metadata, so a conversion puts the entries that describe a scheme in a
// record of this name, as a JSON object of strings.
inline constexpr std::string_view kSchemeRecord = "quantization.json";

// Adds the entries of the record kSchemeRecord in `folder`, if there is one, to the metadata.
void read_scheme_record(const Archive &archive, std::string_view folder, Document &document);

struct Config {
  Value value = Value::none();  // a dict, or None
  std::string problem{};        // why a config that may exist can't be used
};

// Looks in the file's metadata, then in its saved value, and then in the files beside it.
Config find_config(Document &document);

// Looks only in the files of `folder`, which is empty or ends in '/'.
Config find_config_in(const std::string &folder, pickle::Heap &heap);

// The first entry with this key in the file's metadata. It is absent if there is none.
Value annotation(const Document &document, std::string_view key);

}  // namespace tw::quantized
