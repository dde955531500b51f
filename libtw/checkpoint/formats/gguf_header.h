// The header of a GGUF file: its metadata, and where its tensors are.
#pragma once

#include <vector>

#include "checkpoint/document/document.h"

namespace tw {

struct GgufHeader {
  struct Entry {
    std::string name;
    Dims shape;  // outermost first, which is the reverse of the file's order
    uint32_t type;
    int64_t offset;  // from the start of the data
  };

  Value metadata;  // a dict, in which an array is a list
  std::vector<Entry> tensors;
  int64_t size;  // in bytes, without the padding that follows it

  // Returns nothing if the metadata lacks `key`, and throws if its value is not an integer.
  std::optional<int64_t> integer(std::string_view key) const;
};

GgufHeader read_gguf_header(const Source &file, Document &document);

}  // namespace tw
