#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/os/file.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw::os {
namespace {

constexpr std::hash<std::string_view> hash_of;

constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kSampleBytes = 256;

int64_t nanoseconds(const timespec &time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * kSecond + time.tv_nsec);
}

// Without O_NONBLOCK, opening a pipe would wait for its writer, and could not be interrupted.
int open_to_read(const std::string &path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

struct stat status_of(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_with(errno, "can't read the file");
  return status;
}

uint64_t attributes_of(const struct stat &status) {
  uint64_t digest = status.st_nlink;
  for (const uint64_t field : {status.st_mode, status.st_uid, status.st_gid})
    digest = digest * 0x100000001B3 + field;
  return digest;
}

// A new descriptor is the lowest that is free, so its number tells how many the process uses.
bool can_spare(int fd, File::Role role) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<rlim_t>(fd) < limit.rlim_cur / 8 * (role == File::Role::Whole ? 4 : 3);
}

// A file's timestamps advance in ticks of a few milliseconds, or of a second on some file systems.
// A write in the same tick as the previous write would leave them unchanged, so this function waits
// for that tick to end.
void wait_until_writes_show(const timespec &changed) {
  constexpr int64_t kLongestTick = kSecond / 50;
  const int64_t resolution = changed.tv_nsec == 0 ? kSecond : 0;
  for (;;) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const int64_t ahead = nanoseconds(changed) - nanoseconds(now);
    // A time that is further ahead comes from another machine's clock.
    if (ahead < -resolution || ahead > kLongestTick) return;
    std::this_thread::sleep_for(std::chrono::nanoseconds(ahead + resolution + kSecond / 4000));
  }
}

}  // namespace

// The file's own descriptor, or a temporary one if the file has given up its own.
class File::Descriptor {
 public:
  explicit Descriptor(const File &file) : fd_(file.fd_), borrowed_(fd_ >= 0) {
    if (borrowed_ || (fd_ = open_to_read(file.path_)) >= 0) return;
    if (errno == ENOENT || errno == ENOTDIR) file.fail_changed("it was removed");
    fail_with(errno, "can't open the file again");
  }
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() {
    if (!borrowed_) ::close(fd_);
  }

  operator int() const { return fd_; }

 private:
  int fd_;
  const bool borrowed_;
};

File::File(const std::string &path, Role role)
    : path_(absolute_path(path)), role_(role), fd_(open_to_read(path)) {
  if (fd_ < 0) fail_with(errno, "can't open the file");
  try {
    const struct stat status = status_of(fd_);
    if (S_ISDIR(status.st_mode)) fail_with(EISDIR, "can't open the file");
    is_pipe_ = S_ISFIFO(status.st_mode) && role == Role::Whole;
    if (is_pipe_) return;
    if (!S_ISREG(status.st_mode)) {
      fail(TW_ERR_FORMAT, "this is a ", S_ISFIFO(status.st_mode) ? "pipe" : "device",
           ", not a checkpoint file; check the path");
    }
    device_ = status.st_dev;
    inode_ = status.st_ino;
    size_ = status.st_size;
    modified_ = nanoseconds(status.st_mtim);
    changed_ = nanoseconds(status.st_ctim);
    attributes_ = attributes_of(status);
    wait_until_writes_show(status.st_ctim);
    if (!can_spare(fd_, role)) close();
  } catch (...) {
    close();
    throw;
  }
}

void File::close() {
  if (fd_ >= 0) ::close(std::exchange(fd_, -1));
}

void File::fail_changed(std::string_view how) const {
  const std::string what =
      role_ == Role::Part ? quote(path_.substr(path_.rfind('/') + 1)) : "the file";
  throw Error(TW_ERR_IO, concat(what, " has changed since it was opened: ", how, "; open it again"),
              ESTALE);
}

// A write updates the file's timestamps before it changes any byte, so this check runs after each
// read.
void File::check_unchanged(int fd) const {
  const struct stat status = status_of(fd);
  if (status.st_dev != device_ || status.st_ino != inode_) fail_changed("it was replaced");
  constexpr std::string_view kRewritten = "it was rewritten in place, or cut short";
  if (status.st_size != size_ || nanoseconds(status.st_mtim) != modified_) fail_changed(kRewritten);

  // A copy that preserves timestamps, such as `cp -p`, changes only the ctime. A rename, a link and
  // a new mode or owner also change the ctime, but they show in the path or the attributes too. A
  // copy may bring a new mode with it, so the samples of earlier reads must also be unchanged.
  const uint64_t known_attributes = attributes_;
  if (nanoseconds(status.st_ctim) == changed_) return;
  if (!samples_are_unchanged(fd)) fail_changed(kRewritten);
  if (attributes_of(status) == known_attributes && is_at_its_path())
    fail_changed(
        "it was rewritten in place, or its attributes were set again, which looks the same");
  changed_ = nanoseconds(status.st_ctim);
  attributes_ = attributes_of(status);
}

void File::keep_sample(int64_t offset, const Bytes &bytes) const {
  const std::string_view start = bytes.chars().substr(0, kSampleBytes);
  const Sample sample{offset, static_cast<uint32_t>(start.size()), hash_of(start)};
  const std::lock_guard lock(mutex_);
  samples_[sample_count_++ % samples_.size()] = sample;
}

bool File::samples_are_unchanged(int fd) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(samples_, [&](const Sample &sample) {
    if (sample.size == 0) return true;  // an unused slot
    char bytes[kSampleBytes];
    return pread(fd, bytes, sample.size, sample.offset) == ssize_t{sample.size} &&
           hash_of({bytes, sample.size}) == sample.hash;
  });
}

bool File::is_at_its_path() const {
  struct stat status{};
  return stat(path_.c_str(), &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

void File::read(int64_t offset, const Bytes &into) const {
  const Descriptor fd(*this);
  int64_t done = 0;
  int error = 0;
  while (done < into.size && error == 0) {
    const ssize_t count =
        pread(fd, into.data + done, static_cast<size_t>(into.size - done), offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) error = errno;
    done += std::max<ssize_t>(count, 0);
  }
  check_unchanged(fd);
  if (error != 0) fail_with(error, "can't read the file");
  if (done < into.size) fail_changed("it was cut short");
  keep_sample(offset, into);
}

Bytes File::drain(const std::function<void(int64_t)> &progress) const {
  using namespace std::chrono_literals;
  constexpr auto kInterval = 50ms;
  Bytes buffer = allocate(64 << 10);
  int64_t size = 0;
  auto reported = std::chrono::steady_clock::now();
  // Until a writer has opened the pipe, read() reports the end of the file, whereas poll() waits.
  for (bool had_writer = false;;) {
    if (size == buffer.size) {
      const Bytes full = std::exchange(buffer, allocate(2 * size));
      std::copy_n(full.data, size, buffer.data);
    }
    const ssize_t count = ::read(fd_, buffer.data + size, static_cast<size_t>(buffer.size - size));
    if (count == 0 && (had_writer || size > 0)) return buffer.slice(0, size);
    if (count < 0 && errno != EAGAIN && errno != EINTR) fail_with(errno, "can't read the pipe");
    size += std::max<ssize_t>(count, 0);

    pollfd waited{fd_, POLLIN, 0};
    const int events = count > 0 ? 0 : poll(&waited, 1, kInterval.count());
    had_writer = had_writer || events > 0;
    if (const auto now = std::chrono::steady_clock::now();
        events < 0 || now - reported >= kInterval) {
      reported = now;
      if (progress) progress(size);
    }
  }
}

// torch writes to tensors whatever their flags say, so the mapping is writable, and private. With
// MAP_NORESERVE, a file larger than memory still maps.
std::optional<Bytes> File::map() const {
  const Descriptor fd(*this);
  check_unchanged(fd);
  const auto length = static_cast<size_t>(size_);
  void *start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
  if (start == MAP_FAILED) return std::nullopt;
  return Bytes{std::shared_ptr<void>(start, [length](void *at) { munmap(at, length); }),
               static_cast<std::byte *>(start), size_};
}

}  // namespace tw::os
