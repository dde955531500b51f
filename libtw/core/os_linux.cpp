#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "core/cgroup.h"
#include "core/error.h"
#include "core/os.h"

namespace tw::os {
namespace {

int cpus_in_affinity_mask() {
  cpu_set_t masks[8];  // 8,192 CPUs, the most that Linux supports
  if (sched_getaffinity(0, sizeof masks, masks) != 0) return 1;
  return CPU_COUNT_S(sizeof masks, masks);
}

}  // namespace

void prefer_huge_pages(void *memory, int64_t size) {
  madvise(memory, static_cast<size_t>(size), MADV_HUGEPAGE);
}

int usable_cpus() {
  const int in_mask = cpus_in_affinity_mask();
  return std::max(1, std::min(in_mask, cgroup_cpu_quota(read_text).value_or(in_mask)));
}

int64_t l2_cache_bytes() {
  for (int index = 0; index < 4; ++index) {
    const std::string cache = concat("/sys/devices/system/cpu/cpu0/cache/index", index);
    if (read_text(cache + "/level") != "2\n") continue;
    return std::strtoll(read_text(cache + "/size").value_or("").c_str(), nullptr, 10) * 1024;
  }
#ifdef _SC_LEVEL2_CACHE_SIZE
  return std::max(0L, sysconf(_SC_LEVEL2_CACHE_SIZE));
#else
  return 0;
#endif
}

bool start_thread(void *(*body)(void *), void *argument) {
  // The thread inherits this mask. Faults stay unblocked, so that the host's handlers see them.
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) {
    pthread_setname_np(thread, "tw-worker");
    pthread_detach(thread);
  }
  return started;
}

void call_in_forked_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

}  // namespace tw::os
