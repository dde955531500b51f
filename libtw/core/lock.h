// A lock that may be held during long work, and that can't deadlock a forked child.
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

// A forked child has none of its parent's other threads, so it takes over a lock that one of them
// held. The guarded state must therefore change only at the end of the long work.
class ForkSafeLock {
 public:
  void lock();
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<uint32_t> holder_ = 0;  // the fork generation of the holding process, or 0
};

}  // namespace tw
