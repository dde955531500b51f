// The workers that share large products and copies.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace tw {

// 0 restores the default.
void set_num_threads(int count);
int num_threads();

// num_threads(), but no more than `cap` if that is positive.
inline int threads_allowed(int cap) {
  return cap > 0 ? std::min(cap, num_threads()) : num_threads();
}

// Where one thread gets its tasks. Each thread starts with a run of its own, the same one from call
// to call, so that it finds their data in its cache. Then it helps the others.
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

// Shares the tasks below `count` among up to `threads` threads, the caller among them, and returns
// when all are done. Each thread calls `body(tasks, scratch)`, perhaps more than once, which must
// run tasks until there is no next one. If it throws, the rest may be skipped and the caller gets
// the exception. While the workers serve one caller, any other works alone.
//
// Each thread has `scratch_bytes` to itself, so a body that uses them must not share tasks that do.
template <class Body>
void share_tasks(int64_t count, int threads, int64_t scratch_bytes, const Body &body) {
  const auto work = [](const void *context, Tasks &tasks, std::byte *scratch) {
    (*static_cast<const Body *>(context))(tasks, scratch);
  };
  detail::run_on_pool(count, threads, scratch_bytes, work, &body);
}

// The same, with a call of `body(task)` for each.
template <class Body>
void parallel_for(int64_t count, int threads, const Body &body) {
  share_tasks(count, threads, 0, [&](Tasks &tasks, std::byte *) {
    while (const std::optional<int64_t> task = tasks.next()) body(*task);
  });
}

}  // namespace tw
