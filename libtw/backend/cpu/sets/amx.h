// Intel's AMX, which multiplies tiles of bfloat16 or int8. Each of its eight tile registers has up
// to 16 rows of 64 bytes.
#pragma once

#include "backend/cpu/sets/avx512_vnni.h"

namespace tw {
namespace {

struct Amx : Avx512Vnni {
  // This uses assembly, because the intrinsics don't accept a constant expression as a register's
  // number, and don't tell the compiler which memory they access.
  template <int kTile>
  struct TileRegister {
    TW_INLINE static void zero() { asm volatile("tilezero %%tmm%c0" ::"i"(kTile)); }
    TW_INLINE static void load(const std::byte *from, int64_t stride) {
      asm volatile("tileloadd (%1,%2,1), %%tmm%c0" ::"i"(kTile), "r"(from), "r"(stride) : "memory");
    }
    // Loads data that isn't needed again soon, without evicting other data from the L1 cache.
    TW_INLINE static void stream(const std::byte *from, int64_t stride) {
      asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" ::"i"(kTile), "r"(from), "r"(stride)
                   : "memory");
    }
    TW_INLINE static void store(std::byte *to, int64_t stride) {
      asm volatile("tilestored %%tmm%c0, (%1,%2,1)" ::"i"(kTile), "r"(to), "r"(stride) : "memory");
    }
  };

  // Sets how many rows each tile register has, for the lifetime of this object. The destructor
  // releases the registers, which leaves them as other libraries expect and keeps the thread's
  // saved state small.
  class TileConfiguration {
   public:
    template <class... Rows>
    TW_INLINE explicit TileConfiguration(Rows... rows) {
      const struct alignas(64) {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
      } shapes{1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {static_cast<uint8_t>(rows)...}};
      asm volatile("ldtilecfg %0" ::"m"(shapes));
    }
    TileConfiguration(const TileConfiguration &) = delete;
    TW_INLINE ~TileConfiguration() { asm volatile("tilerelease"); }
  };

  // Each of these adds the product of the tiles kA and kB to the tile kSums.
  template <int kSums, int kA, int kB>
  TW_INLINE static void dot_bfloat16_tiles() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kA), "i"(kB));
  }
  template <int kSums, int kA, int kB>
  TW_INLINE static void dot_int8_tiles() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kA), "i"(kB));
  }
};

}  // namespace
}  // namespace tw
