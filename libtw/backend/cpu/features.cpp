#include "backend/cpu/features.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/os/os.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tw {
namespace {

// These values are detected on first use, perhaps by several threads at once. A function-local
// static would be guarded by a lock, and a child that is forked during the detection would wait on
// that lock for ever.
constexpr int kUnknown = -1;
constinit std::atomic<int64_t> known_features = kUnknown, known_l2_bytes = kUnknown;
constinit std::atomic<int> tiles_are_allowed = kUnknown;

CpuFeatures find_features() {
  CpuFeatures features = 0;
  [[maybe_unused]] const auto add = [&](CpuFeature feature, bool present) {
    if (present) features |= feature;
  };
#if defined(__x86_64__)
  // The builtins also check that the operating system saves the registers. F16C, AVX-VNNI and AMX
  // are read from CPUID, since not every compiler's builtins know them.
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  unsigned eax, ebx, ecx, edx;
  __cpuid(1, eax, ebx, ecx, edx);
  if (!(ecx & bit_F16C)) return 0;
  add(kAvx2, true);
  __cpuid_count(7, 1, eax, ebx, ecx, edx);
  add(kAvxVnni, eax & 1 << 4);
  __cpuid_count(7, 0, eax, ebx, ecx, edx);
  add(kWideCarryless, ecx & 1 << 10);
  constexpr unsigned kAmxBits = 1 << 22 | 1 << 24 | 1 << 25;  // bfloat16, the tiles and int8
  add(kAmx, (edx & kAmxBits) == kAmxBits);
  add(kAvx512, __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
  add(kAvx512Vnni, __builtin_cpu_supports("avx512vnni"));
  add(kAvx512Bf16, __builtin_cpu_supports("avx512bf16"));
#elif defined(__aarch64__)
  add(kNeonDot, getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
  add(kNeonBf16, getauxval(AT_HWCAP2) & HWCAP2_BF16);
#endif
  return features;
}

}  // namespace

bool cpu_has(CpuFeatures features) {
  if (known_features == kUnknown) known_features = find_features();
  if ((known_features & features) != features) return false;
  if (!(features & kAmx)) return true;
  if (int unknown = kUnknown; tiles_are_allowed == unknown) {
    tiles_are_allowed.compare_exchange_strong(unknown, os::allow_tile_registers());
  }
  return tiles_are_allowed;
}

std::string_view forced_cpu_kernel() {
  const char *forced = std::getenv("TW_CPU_KERNEL");
  return forced ? forced : "";
}

int64_t l2_cache_bytes() {
  if (known_l2_bytes == kUnknown) known_l2_bytes = os::l2_cache_bytes();
  const int64_t found = known_l2_bytes;
  return found > 0 ? std::clamp<int64_t>(found, 256 << 10, 2 << 20) : 512 << 10;
}

}  // namespace tw
