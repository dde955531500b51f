// The pool: every task runs once, with several callers, more workers than cores, and failures.
#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

#include "check.h"
#include "core/thread_pool.h"

namespace {

void run_jobs(int caller) {
  for (int job = 0; job < 1000; ++job) {
    std::vector<int> runs(static_cast<size_t>(job % 37));
    const int threads = 1 + (job + caller) % 6;
    tw::parallel_for(std::ssize(runs), threads, [&](int64_t task) { ++runs[task]; });
    CHECK(std::ranges::count(runs, 1) == std::ssize(runs));

    bool caught = false;
    try {
      tw::parallel_for(20, threads, [&](int64_t task) {
        if (task == job % 20) throw std::runtime_error("a task failed");
      });
    } catch (const std::runtime_error &) {
      caught = true;
    }
    CHECK(caught);
  }
}

// Neither task can end unless another thread takes the other, even after the workers fell asleep.
void test_workers_take_part() {
  for (int round = 0; round < 20; ++round) {
    std::atomic<int> arrived = 0;
    tw::parallel_for(2, 2, [&](int64_t) {
      ++arrived;
      while (arrived < 2) std::this_thread::yield();
    });
    std::this_thread::sleep_for(std::chrono::microseconds(20 * round));
  }
}

}  // namespace

int main() {
  test_workers_take_part();
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) callers.emplace_back(run_jobs, caller);
}
