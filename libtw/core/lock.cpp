#include "core/lock.h"

#include <chrono>
#include <thread>

#include "core/os/os.h"

namespace tw {
namespace {

constinit std::atomic<uint32_t> generation = 1;

[[gnu::constructor]] void count_forks() {
  os::call_in_forked_child([] { ++generation; });
}

}  // namespace

void ForkSafeLock::lock() {
  constexpr int64_t kSpins = 1000;
  const uint32_t mine = generation;
  for (int64_t tries = 0; holder_.exchange(mine, std::memory_order_acquire) == mine; ++tries) {
    if (tries < kSpins) {
      relax_cpu();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
}

}  // namespace tw
