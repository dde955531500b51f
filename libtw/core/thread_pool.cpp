#include "core/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <string_view>

#include "core/cpu.h"
#include "core/error.h"
#include "core/os.h"

namespace tw {
namespace {

constexpr int kMaxThreads = 1024;

// Long enough to bridge the gap between two layers of a model. A much longer spin starves other
// pools in the process, such as torch's.
constexpr std::chrono::microseconds kSpin{50};

// A place where threads wait for a condition on atomics: spinning at first, and then asleep.
class Gate {
 public:
  template <class Ready>
  void wait(bool spin, const Ready &ready) {
    if (ready()) return;
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (spin && std::chrono::steady_clock::now() < deadline) {
      relax_cpu();
      if (ready()) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wakeup_.wait(lock, ready);
    --sleepers_;
  }

  // Call after making the condition true.
  void wake(int count) {
    if (sleepers_ == 0) return;
    // Whoever found the condition false is asleep by the time the lock is free.
    mutex_.lock();
    mutex_.unlock();
    for (int i = 0; i < count; ++i) wakeup_.notify_one();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

// The caller and the workers claim tasks from one counter, so nobody waits for a slow starter.
struct Job {
  int64_t tasks;
  detail::TaskFn run;
  const void *context;
  std::atomic<int> seats;  // for workers
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;

  void work() noexcept {
    try {
      for (int64_t task; (task = next++) < tasks;) run(context, task);
    } catch (...) {
      next = tasks;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

class Pool {
 public:
  // Returns false, having done nothing, if another caller has the workers.
  bool try_run(Job &job) {
    if (taken_.exchange(true)) return false;
    const int helpers = job.seats;
    while (workers_ < helpers && os::start_thread(serve, this)) ++workers_;
    job_ = &job;
    ++generation_;
    arrival_.wake(helpers);
    job.work();
    job_ = nullptr;
    departure_.wait(true, [this] { return visitors_ == 0; });
    taken_ = false;
    return true;
  }

 private:
  static void *serve(void *argument) {
    Pool &pool = *static_cast<Pool *>(argument);
    bool wanted = true;  // a worker that found every seat taken sleeps at once
    for (uint64_t seen = 0;;) {
      pool.arrival_.wait(wanted, [&] { return pool.generation_ != seen; });
      seen = pool.generation_;
      // Counted before it looks, so that the job outlives the look.
      ++pool.visitors_;
      if (Job *job = pool.job_) {
        wanted = job->seats-- > 0;
        if (wanted) job->work();
      }
      if (--pool.visitors_ == 0) pool.departure_.wake(1);
    }
  }

  std::atomic<bool> taken_ = false;
  int workers_ = 0;  // guarded by taken_
  std::atomic<Job *> job_ = nullptr;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<int> visitors_ = 0;
  Gate arrival_, departure_;
};

// The pool is never destroyed: its workers may outlive main().
constinit std::atomic<Pool *> the_pool = nullptr;
constinit std::atomic<int> chosen_threads = 0;
constinit std::atomic<int> default_threads = 0;

// A forked child has none of the workers, may find the locks held, and often gets its own CPUs.
[[gnu::constructor]] void prepare_for_fork() {
  os::call_in_forked_child([] {
    the_pool = nullptr;
    default_threads = 0;
  });
}

Pool &pool() {
  Pool *current = the_pool;
  if (current) return *current;
  auto fresh = std::make_unique<Pool>();
  return the_pool.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

int find_default_threads() {
  if (const char *setting = std::getenv("TW_NUM_THREADS")) {
    const std::string_view text = setting;
    int count = 0;
    const char *end = std::from_chars(text.begin(), text.end(), count).ptr;
    if (end == text.end() && count >= 1 && count <= kMaxThreads) return count;
  }
  return std::min(os::usable_cpus(), kMaxThreads);
}

}  // namespace

void set_num_threads(int count) {
  if (count < 0 || count > kMaxThreads) {
    fail(TW_ERR_ARGUMENT, "the number of threads must be from 1 to ", kMaxThreads,
         ", or 0 for the default, not ", count);
  }
  chosen_threads = count;
  default_threads = 0;
}

int num_threads() {
  if (const int chosen = chosen_threads) return chosen;
  if (const int known = default_threads) return known;
  return default_threads = find_default_threads();
}

void detail::run_on_pool(int64_t tasks, int threads, TaskFn run, const void *context) {
  Job job{tasks, run, context, static_cast<int>(std::min<int64_t>(threads, tasks)) - 1};
  if (!pool().try_run(job)) job.work();
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace tw
