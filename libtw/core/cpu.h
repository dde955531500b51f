// Which instruction sets this machine has.
#pragma once

#include <cstdint>
#include <span>

namespace tw {

enum class Isa { Portable, Neon, Avx2, Avx512 };

const char *name_of(Isa isa);

// Those that this machine can run, fastest first.
std::span<const Isa> available_isas();

// The one called `name`, or for NULL the one that TW_CPU_KERNEL names, or else the fastest. Throws
// if the machine can't run it.
Isa choose_isa(const char *name);

// The size of one core's second-level cache, or a modest guess.
int64_t l2_cache_bytes();

// A hint for the body of a spin loop.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace tw
