// The file formats. Each fills a Document from a file's bytes.
#pragma once

#include "checkpoint/document.h"

namespace tw {

// Tells the format from the content, and reads it.
void read_document(const Bytes &file, Document &document);

void read_torch_zip(const Bytes &file, Document &document);

bool is_torch_legacy(std::string_view file);
void read_torch_legacy(const Bytes &file, Document &document);

// Says what a file that is no checkpoint seems to be, and what to do about it.
[[noreturn]] void refuse_foreign_file(std::string_view file);

}  // namespace tw
