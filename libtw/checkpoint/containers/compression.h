// Deflate and gzip, through zlib.
#pragma once

#include <optional>
#include <string_view>

#include "checkpoint/document.h"

namespace tw {

// The first `size` bytes of a raw deflate stream, if it is sound so far. With `whole`, it must also
// end there.
std::optional<Bytes> inflate_raw(std::string_view stream, int64_t size, bool whole);

bool is_gzip(std::string_view start);

// The content of a gzip file, checked, within the document's limit on inflation.
Bytes gunzip(std::string_view file, Document &document);

}  // namespace tw
