// What this machine's processor can do.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

using CpuFeatures = uint32_t;
enum CpuFeature : CpuFeatures {
  kAvx2 = 1 << 0,  // with FMA and F16C
  kAvxVnni = 1 << 1,
  kAvx512 = 1 << 2,  // F, BW, DQ and VL, and all of kAvx2
  kAvx512Vnni = 1 << 3,
  kAvx512Bf16 = 1 << 4,
  kAmx = 1 << 5,  // for bfloat16 and int8
  kNeonDot = 1 << 6,
  kNeonBf16 = 1 << 7,
  kWideCarryless = 1 << 8,  // VPCLMULQDQ
};

// Whether the processor has all of `features`, and the operating system saves their registers.
// Asking about kAmx calls os::allow_tile_registers().
bool cpu_has(CpuFeatures features);

// The value of the environment variable TW_CPU_KERNEL, or an empty string if it is unset.
std::string_view forced_cpu_kernel();

// The size of one core's L2 cache, clamped to 256 KiB to 2 MiB, or 512 KiB if it is unknown.
int64_t l2_cache_bytes();

}  // namespace tw
