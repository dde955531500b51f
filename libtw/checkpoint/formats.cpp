#include "checkpoint/formats.h"

#include "checkpoint/cursor.h"

namespace tw {

void read_document(const Bytes &file, Document &document) {
  const std::string_view start = file.chars();
  try {
    if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) {
      return read_torch_zip(file, document);
    }
    if (is_torch_legacy(start)) return read_torch_legacy(file, document);
  } catch (const Error &error) {
    // A shape that core refuses came from the file, not from the caller.
    if (error.status() == TW_ERR_SHAPE) fail_damaged(error.what());
    throw;
  }
  refuse_foreign_file(start);
}

}  // namespace tw
