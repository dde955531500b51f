#include "backend/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include "backend/cpu/scratch.h"
#include "core/error.h"
#include "core/lock.h"
#include "core/os/os.h"

namespace tw {
namespace {

constexpr int kMaxThreads = 1024;
// Each thread wakes this many others, so that none makes a system call for all.
constexpr int kFanOut = 4;

using Clock = std::chrono::steady_clock;

// How long an idle worker spins: enough to bridge the gap between two layers of a model. That holds
// up other pools in the process, such as torch's, so it stops after this many spins in vain.
constexpr std::chrono::microseconds kSpin{50};
constexpr int kSpinsInVain = 4;
// How long the caller stays awake for the last tasks. If it slept, another pool's spinning thread
// could be moved to its core, and would still be there when that pool is next used.
constexpr std::chrono::milliseconds kPatience{10};

// Whether `ready` came true by `deadline`.
template <class Ready, class Pause>
bool poll_until(Clock::time_point deadline, const Ready &ready, const Pause &pause) {
  for (; !ready(); pause()) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

// A place where one thread sleeps until a condition on atomics holds.
class Gate {
 public:
  template <class Ready>
  void sleep(const Ready &ready) {
    std::unique_lock lock(mutex_);
    has_sleeper_ = true;
    wakeup_.wait(lock, ready);
    has_sleeper_ = false;
  }

  // Call after making the condition true.
  void wake() {
    if (!has_sleeper_) return;
    // Whoever found the condition false is asleep by the time the lock is free.
    mutex_.lock();
    mutex_.unlock();
    wakeup_.notify_one();
  }

 private:
  std::atomic<bool> has_sleeper_ = false;
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

// A thread's own tasks. It takes them from the front, and the others from the back.
class alignas(64) Share {
 public:
  void assign(int64_t begin, int64_t end) {
    front_ = begin;
    back_.store(end, std::memory_order_relaxed);
    left_.store(end - begin, std::memory_order_relaxed);
  }
  std::optional<int64_t> take() { return claim() ? std::optional(front_++) : std::nullopt; }
  std::optional<int64_t> steal() { return claim() ? std::optional(--back_) : std::nullopt; }

 private:
  bool claim() { return left_ > 0 && left_-- > 0; }

  int64_t front_ = 0;
  std::atomic<int64_t> back_ = 0, left_ = 0;
};

struct Job {
  int64_t first_task, end_task;
  int threads;
  int64_t scratch_bytes;
  detail::WorkFn work;
  const void *context;
  std::fenv_t floating_point{};  // the caller's, which may flush to zero
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;
};

class Pool {
 public:
  Pool() { seats_[0] = std::make_unique<Seat>(*this, 0); }

  bool is_taken() const { return taken_; }

  // Returns false, having done nothing, if another caller has the workers.
  bool try_run(Job &job, std::byte *scratch) {
    if (taken_.exchange(true)) return false;
    job.threads = fill_seats(job);
    const int64_t count = job.end_task - job.first_task;
    for (int64_t i = 0, begin = job.first_task; i < job.threads; ++i) {
      const int64_t end = begin + count / job.threads + (i < count % job.threads);
      seats_[i]->share.assign(std::exchange(begin, end), end);
    }
    std::fegetenv(&job.floating_point);
    last_call_.store(Clock::now(), std::memory_order_relaxed);
    job_ = &job;
    take_part(job, 0, scratch);
    // Nobody waits for a slow starter: its tasks are done, and it will find no job.
    job_ = nullptr;
    await_departure();
    for (int i = 1; i < job.threads; ++i) seats_[i]->scratch.trim();
    taken_ = false;
    return true;
  }

 private:
  // The caller has seat 0.
  struct Seat {
    Seat(Pool &owner, int place) : pool(owner), index(place) {}

    Pool &pool;
    const int index;
    std::atomic<uint64_t> calls = 0;
    Gate arrival;
    Share share;
    Scratch scratch;
  };

  class SeatTasks final : public Tasks {
   public:
    SeatTasks(Pool &pool, const Job &job, int index) : pool_(pool), job_(job), index_(index) {}

    std::optional<int64_t> next() override {
      for (; distance_ < job_.threads && !job_.failed; ++distance_) {
        Share &share = pool_.seats_[(index_ + distance_) % job_.threads]->share;
        if (const auto task = distance_ == 0 ? share.take() : share.steal()) return task;
      }
      return std::nullopt;
    }

   private:
    Pool &pool_;
    const Job &job_;
    const int index_;
    int distance_ = 0;
  };

  void await_departure() {
    const auto is_empty = [this] { return visitors_ == 0; };
    const Clock::time_point start = Clock::now();
    if (!poll_until(start + kSpin, is_empty, relax_cpu) &&
        !poll_until(start + kPatience, is_empty, std::this_thread::yield)) {
      departure_.sleep(is_empty);
    }
  }

  // Returns how many threads can take part. The caller allocates for them all, so that one call
  // warms even those that come too late for it.
  int fill_seats(const Job &job) noexcept {
    int filled = 1;
    try {
      for (; filled < job.threads; ++filled) {
        if (!seats_[filled]) {
          auto seat = std::make_unique<Seat>(*this, filled);
          if (!os::start_thread(serve, seat.get())) break;
          seats_[filled] = std::move(seat);
        }
        seats_[filled]->scratch.reserve(job.scratch_bytes);
      }
    } catch (const std::exception &) {
      // Out of memory, so fewer will have to do.
    }
    return filled;
  }

  void take_part(Job &job, int index, std::byte *scratch) noexcept {
    for (int i = index * kFanOut + 1; i <= (index + 1) * kFanOut && i < job.threads; ++i) {
      ++seats_[i]->calls;
      seats_[i]->arrival.wake();
    }
    try {
      SeatTasks tasks(*this, job, index);
      job.work(job.context, tasks, scratch);
    } catch (...) {
      if (!job.failed.exchange(true)) job.failure = std::current_exception();
    }
  }

  static void *serve(void *argument) {
    Seat &seat = *static_cast<Seat *>(argument);
    Pool &pool = seat.pool;
    int long_waits = 0;
    for (uint64_t seen = 0;;) {
      const auto is_called = [&] { return seat.calls != seen; };
      const Clock::time_point start = Clock::now();
      if (long_waits == kSpinsInVain || !poll_until(start + kSpin, is_called, relax_cpu)) {
        seat.arrival.sleep(is_called);
      }
      // Waking may take longer than a spin, so what counts is when the call came.
      const uint64_t calls = seat.calls;
      const bool was_long = calls == seen + 1 && pool.last_call_.load() - start > kSpin;
      long_waits = was_long ? std::min(long_waits + 1, kSpinsInVain) : 0;
      seen = calls;
      // Counted before it looks, so that the job outlives the look.
      ++pool.visitors_;
      Job *const job = pool.job_;
      if (job && seat.index < job->threads) {
        std::fesetenv(&job->floating_point);
        pool.take_part(*job, seat.index, seat.scratch.data());
      }
      if (--pool.visitors_ == 0) pool.departure_.wake();
    }
  }

  std::atomic<bool> taken_ = false;
  std::atomic<Job *> job_ = nullptr;
  std::atomic<Clock::time_point> last_call_;
  std::atomic<int> visitors_ = 0;
  Gate departure_;
  std::unique_ptr<Seat> seats_[kMaxThreads];
};

// The tasks of a caller that works alone. If it is waiting for a pool, they pause once that is
// free.
class LoneTasks final : public Tasks {
 public:
  LoneTasks(Job &job, const Pool *awaited) : job_(job), awaited_(awaited) {}

  std::optional<int64_t> next() override {
    const int64_t left = job_.end_task - job_.first_task;
    if (left <= 0 || (awaited_ && left > 1 && !awaited_->is_taken())) return std::nullopt;
    return job_.first_task++;
  }

 private:
  Job &job_;
  const Pool *awaited_;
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

void detail::run_on_pool(int64_t tasks, int threads, int64_t scratch_bytes, WorkFn work,
                         const void *context) {
  std::optional<ThreadScratch> loan;
  std::byte *const scratch =
      scratch_bytes ? loan.emplace(ThreadScratch::Purpose::Tasks, scratch_bytes).data() : nullptr;
  Job job{0, tasks, threads, scratch_bytes, work, context};
  while (job.first_task < tasks) {
    job.threads = static_cast<int>(std::min<int64_t>(job.threads, tasks - job.first_task));
    Pool *const wanted = job.threads > 1 ? &pool() : nullptr;
    if (wanted && wanted->try_run(job, scratch)) break;
    LoneTasks lone(job, wanted);
    work(context, lone, scratch);
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace tw
