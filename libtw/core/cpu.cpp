#include "core/cpu.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>

#include "core/error.h"
#include "core/os.h"
#include "core/text.h"

namespace tw {
namespace {

// Found on first use, perhaps by several threads at once. A function's own static would be guarded
// by a lock, which a child that is forked meanwhile would wait on for ever.
constexpr int kUnknown = -1;
constinit std::atomic<int> known_default_isa = kUnknown;
constinit std::atomic<int64_t> known_l2_bytes = kUnknown;

Isa isa_named(std::string_view name, std::string_view source) {
  std::string choices;
  for (const Isa isa : available_isas()) {
    if (name == name_of(isa)) return isa;
    choices += concat(choices.empty() ? "" : ", ", name_of(isa));
  }
  fail(TW_ERR_ARGUMENT, source, " is ", quote(name), ", but this machine's kernels are ", choices);
}

Isa default_isa() {
  const char *forced = std::getenv("TW_CPU_KERNEL");
  return forced && *forced ? isa_named(forced, "TW_CPU_KERNEL") : available_isas().front();
}

}  // namespace

const char *name_of(Isa isa) {
  constexpr const char *kNames[] = {"portable", "neon", "avx2", "avx512"};
  return kNames[static_cast<int>(isa)];
}

// Each order runs from the fastest down, and a machine with one entry has all those after it.
std::span<const Isa> available_isas() {
#if defined(__x86_64__)
  static constexpr Isa kOrder[] = {Isa::Avx512, Isa::Avx2, Isa::Portable};
  // These also check that the operating system saves the registers.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return std::span(kOrder).subspan(avx512 ? 0 : avx2 ? 1 : 2);
#elif defined(__aarch64__)
  static constexpr Isa kOrder[] = {Isa::Neon, Isa::Portable};
  return kOrder;
#else
  static constexpr Isa kOrder[] = {Isa::Portable};
  return kOrder;
#endif
}

Isa choose_isa(const char *name) {
  if (name) return isa_named(name, "the kernel asked for");
  if (known_default_isa == kUnknown) known_default_isa = static_cast<int>(default_isa());
  return static_cast<Isa>(known_default_isa.load());
}

int64_t l2_cache_bytes() {
  if (known_l2_bytes == kUnknown) known_l2_bytes = os::l2_cache_bytes();
  const int64_t found = known_l2_bytes;
  return found > 0 ? std::clamp<int64_t>(found, 256 << 10, 2 << 20) : 512 << 10;
}

}  // namespace tw
