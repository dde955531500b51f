// Deflate and its checksum, through zlib.
#pragma once

#include <optional>
#include <string_view>

#include "core/bytes.h"

namespace tw {

uint32_t crc32_of(std::string_view bytes);

// The content of a raw deflate stream, if it is sound and holds exactly `size` bytes.
std::optional<Bytes> inflate_exactly(std::string_view stream, int64_t size);

}  // namespace tw
