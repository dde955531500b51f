// A lock that may be held through long work, and that a forked child never waits on in vain.
#pragma once

#include <atomic>
#include <cstdint>

namespace tw {

// A hint for the body of a spin loop.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A child process has none of its parent's other threads, so it takes over a lock that one of them
// held. What the lock guards must therefore change only at the end of the long work.
class ForkSafeLock {
 public:
  void lock();
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<uint32_t> holder_ = 0;  // the generation of the process that holds it
};

}  // namespace tw
