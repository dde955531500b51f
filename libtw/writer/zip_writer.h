// Writes a zip of stored records, with zip64 where sizes need it, and no times.
#pragma once

#include "writer/output.h"

namespace tw {

class ZipWriter {
 public:
  explicit ZipWriter(Output &output) : output_(output) {}

  // Adds a record that holds `text`, followed by the elements of `tensor` if that is not null. The
  // record's data starts on a multiple of 64 bytes, so that it can be used in place.
  void add(std::string_view name, std::string_view text, const Outgoing *tensor = nullptr);

  void finish();

 private:
  Output &output_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace tw
