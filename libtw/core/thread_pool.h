// The workers that share large products and copies.
#pragma once

#include <algorithm>
#include <cstdint>

namespace tw {

// 0 restores the default.
void set_num_threads(int count);
int num_threads();

// num_threads(), but no more than `cap` if that is positive.
inline int threads_allowed(int cap) {
  return cap > 0 ? std::min(cap, num_threads()) : num_threads();
}

namespace detail {
using TaskFn = void (*)(const void *context, int64_t task);
void run_on_pool(int64_t tasks, int threads, TaskFn run, const void *context);
}  // namespace detail

// Calls `body(task)` for each task below `tasks`, on up to `threads` threads, the caller among
// them, and returns when all are done. If a task throws, the rest may be skipped and the caller
// gets the exception. While the workers serve one caller, any other does all of its tasks itself.
template <class Body>
void parallel_for(int64_t tasks, int threads, const Body &body) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task);
    return;
  }
  const auto run = [](const void *context, int64_t task) {
    (*static_cast<const Body *>(context))(task);
  };
  detail::run_on_pool(tasks, threads, run, &body);
}

}  // namespace tw
