// The constants of the zip format, from PKWARE's APPNOTE, for reading and for writing.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw::zip {

inline constexpr std::string_view kLocalHeader = "PK\3\4", kDescriptor = "PK\7\10",
                                  kDirectoryEntry = "PK\1\2", kEnd = "PK\5\6", kEnd64 = "PK\6\6",
                                  kEnd64Locator = "PK\6\7";
inline constexpr size_t kLocalHeaderSize = 30, kEntrySize = 46, kEndSize = 22, kEnd64Size = 56,
                        kLocatorSize = 20;
inline constexpr uint16_t kStored = 0, kDeflated = 8;
inline constexpr uint16_t kEncrypted = 1, kHasDescriptor = 8, kUtf8Name = 0x800;
inline constexpr uint16_t kZip64Field = 1;
inline constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

}  // namespace tw::zip
