// Writes a zip of stored records, with zip64 where sizes need it, and no times.
#pragma once

#include "writer/output.h"

namespace tw {

class ZipWriter {
 public:
  explicit ZipWriter(Output &output) : output_(output) {}

  // The record is `text`, and then the tensor's elements if there is one. It starts on a multiple
  // of 64 bytes, so that it can be used where it lies.
  void add(std::string_view name, std::string_view text, const Outgoing *tensor = nullptr);

  void finish();

 private:
  Output &output_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace tw
