#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <span>

#include "core/error.h"
#include "core/os/cgroup.h"
#include "core/os/os.h"
#include "core/os/zeros.h"

namespace tw::os {
namespace {

int cpus_in_affinity_mask() {
  cpu_set_t masks[8];  // 8,192 CPUs, the most that Linux supports
  if (sched_getaffinity(0, sizeof masks, masks) != 0) return 1;
  return CPU_COUNT_S(sizeof masks, masks);
}

// Whether the program was linked with -static, and so names no dynamic loader.
bool is_static_program() {
  const std::span headers(reinterpret_cast<const ElfW(Phdr) *>(getauxval(AT_PHDR)),
                          getauxval(AT_PHNUM));
  return std::ranges::none_of(headers, [](const auto &one) { return one.p_type == PT_INTERP; });
}

}  // namespace

void prefer_huge_pages(void *memory, int64_t size) {
  const size_t into_page = reinterpret_cast<uintptr_t>(memory) % getpagesize();
  madvise(static_cast<char *>(memory) - into_page, into_page + size, MADV_HUGEPAGE);
}

Bytes map_zeros(int64_t size, bool is_huge) {
  const auto length = static_cast<size_t>(size);
  void *start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail(TW_ERR_MEMORY, "out of memory: can't allocate ", size, " bytes");
  madvise(start, length, is_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return {std::shared_ptr<void>(start, [length](void *at) { munmap(at, length); }),
          static_cast<std::byte *>(start), size};
}

int usable_cpus() {
  const int in_mask = cpus_in_affinity_mask();
  return std::max(1, std::min(in_mask, cgroup_cpu_quota(read_text).value_or(in_mask)));
}

int64_t memory_bytes() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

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

bool allow_tile_registers() {
#if defined(__x86_64__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;  // older headers lack their names
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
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

void *load_library(const char *name, std::string &why) {
  // In a static program, dlopen() would bring a second C library into the process.
  if (is_static_program()) {
    why = "a program that is linked with -static can't load one";
    return nullptr;
  }
  // glibc makes the linker warn of any reference to dlopen() in a static program, even one that is
  // never reached, so the function is looked up instead.
  const auto open = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_DEFAULT, "dlopen"));
  void *const library = open ? open(name, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (!library) why = dlerror();
  return library;
}

void *find_symbol(void *library, const char *name) { return dlsym(library, name); }

}  // namespace tw::os
