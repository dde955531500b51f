// The CRC-32 of zip and gzip.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

// Continues the checksum `before` over `bytes`.
uint32_t crc32_of(std::string_view bytes, uint32_t before = 0);

}  // namespace tw
