// The pool of worker threads that runs large matrix products and copies.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace tw {

// A `count` of 0 restores the default.
void set_num_threads(int count);
int num_threads();

// num_threads(), but no more than `cap` if that is positive.
inline int threads_allowed(int cap) {
  return cap > 0 ? std::min(cap, num_threads()) : num_threads();
}

// The source of one thread's tasks. Each thread starts with its own range of tasks, which is the
// same from call to call, so that the tasks' data is still in that thread's cache. The thread then
// steals tasks from the others.
class Tasks {
 public:
  virtual std::optional<int64_t> next() = 0;

 protected:
  ~Tasks() = default;
};

namespace detail {
using WorkFn = void (*)(const void *context, Tasks &tasks, std::byte *scratch);
void run_on_pool(int64_t tasks, int threads, int64_t scratch_bytes, WorkFn work,
                 const void *context);
}  // namespace detail

// Runs tasks 0 to `count` - 1 on up to `threads` threads, including the caller, and returns when
// all are done. Each thread calls `body(tasks, scratch)`, perhaps more than once, and `body` must
// run tasks until `tasks.next()` gives none. If `body` throws, the remaining tasks may be skipped
// and the exception is rethrown in the caller. While the workers serve one caller, any other caller
// runs its tasks alone, and hands the rest to the workers once they are free.
//
// Each thread gets `scratch_bytes` of private memory. A `body` that uses scratch memory must not
// make a nested call that also asks for some.
template <class Body>
void share_tasks(int64_t count, int threads, int64_t scratch_bytes, const Body &body) {
  const auto work = [](const void *context, Tasks &tasks, std::byte *scratch) {
    (*static_cast<const Body *>(context))(tasks, scratch);
  };
  detail::run_on_pool(count, threads, scratch_bytes, work, &body);
}

// Like share_tasks(), but calls `body(task)` for each task, with no scratch memory.
template <class Body>
void parallel_for(int64_t count, int threads, const Body &body) {
  share_tasks(count, threads, 0, [&](Tasks &tasks, std::byte *) {
    while (const std::optional<int64_t> task = tasks.next()) body(*task);
  });
}

}  // namespace tw
