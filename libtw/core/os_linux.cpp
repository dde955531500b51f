#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "core/cgroup.h"
#include "core/error.h"
#include "core/os.h"

namespace tw::os {
namespace {

[[noreturn]] void fail_with(int code, std::string_view action) {
  throw Error(TW_ERR_IO, concat(action, ": ", std::generic_category().message(code)), code);
}

class File {
 public:
  // Without O_NONBLOCK, opening a pipe that nobody writes to would hang.
  explicit File(const char *path) : fd_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
    if (fd_ >= 0) fcntl(fd_, F_SETFL, 0);
  }
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() {
    if (fd_ >= 0) close(fd_);
  }

  int fd() const { return fd_; }

  // Reads until `size` bytes or the end of the file, and returns how many there were.
  int64_t read_into(std::byte *buffer, int64_t size) const {
    int64_t done = 0;
    while (done < size) {
      const ssize_t count = read(fd_, buffer + done, static_cast<size_t>(size - done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail_with(errno, "can't read the file");
      done += std::max<ssize_t>(count, 0);
    }
    return done;
  }

  // `expected` is only a hint: pipes and the kernel's own files report no size.
  Bytes read_all(int64_t expected) const {
    Bytes buffer = allocate(std::max<int64_t>(expected + 1, 4096));
    int64_t size = read_into(buffer.data, buffer.size);
    while (size == buffer.size) {
      Bytes larger = allocate(2 * size);
      std::copy_n(buffer.data, size, larger.data);
      buffer = std::move(larger);
      size += read_into(buffer.data + size, buffer.size - size);
    }
    return buffer.slice(0, size);
  }

 private:
  int fd_;
};

// torch writes to tensors whatever their flags say, so the mapping is writable, and private. With
// MAP_NORESERVE, a file larger than memory still maps.
std::optional<Bytes> map_file(const File &file, int64_t size) {
  const auto length = static_cast<size_t>(size);
  void *address =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.fd(), 0);
  if (address == MAP_FAILED) return std::nullopt;
  return Bytes{std::shared_ptr<void>(address, [length](void *start) { munmap(start, length); }),
               static_cast<std::byte *>(address), size};
}

int cpus_in_affinity_mask() {
  cpu_set_t masks[8];  // 8,192 CPUs, the most that Linux supports
  if (sched_getaffinity(0, sizeof masks, masks) != 0) return 1;
  return CPU_COUNT_S(sizeof masks, masks);
}

}  // namespace

Bytes load_file(const char *path, bool map) {
  const File file(path);
  struct stat status{};
  if (file.fd() < 0 || fstat(file.fd(), &status) != 0) fail_with(errno, "can't open the file");
  if (S_ISDIR(status.st_mode)) {
    throw Error(TW_ERR_IO, "this is a directory; give the path of a checkpoint file in it", EISDIR);
  }
  if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode)) {
    fail(TW_ERR_FORMAT, "this is a device, not a checkpoint file; check the path");
  }
  if (map && S_ISREG(status.st_mode) && status.st_size > 0) {
    if (std::optional<Bytes> mapping = map_file(file, status.st_size)) return *mapping;
  }
  return file.read_all(status.st_size);
}

std::optional<std::string> read_text(const std::string &path) {
  const File file(path.c_str());
  if (file.fd() < 0) return std::nullopt;
  try {
    return std::string(file.read_all(0).chars());
  } catch (const Error &) {
    return std::nullopt;
  }
}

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
