// The CRC-32 of zip and gzip.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

// The checksum of some bytes whose own checksum is `before`, followed by `bytes`.
uint32_t crc32_of(std::string_view bytes, uint32_t before = 0);

}  // namespace tw
