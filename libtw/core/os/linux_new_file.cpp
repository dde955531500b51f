#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "core/bytes.h"
#include "core/error.h"
#include "core/os/new_file.h"
#include "core/os/os.h"

namespace tw::os {
namespace {

// Closes a descriptor at the end of a scope.
struct Closing {
  const int fd;
  ~Closing() {
    if (fd >= 0) close(fd);
  }
};

std::string folder_of(const std::string &path) { return path.substr(0, path.rfind('/') + 1); }

void write_all(int fd, int64_t offset, std::string_view bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd, bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) fail_with(errno, "can't write the file");
    done += std::max<ssize_t>(count, 0);
  }
}

void sync_file(int fd) {
  if (fsync(fd) != 0) fail_with(errno, "can't write the file");
}

// Gives `fd` the owner, group, mode and access control list of `model`, as far as the process may.
void copy_access(const std::string &model, const struct stat &status, int fd) {
  // `model` may be the read-only target of a link that is being replaced. The new file must still
  // be writable.
  mode_t mode = (status.st_mode & 0777) | (status.st_mode & 0222 ? 0 : S_IWUSR);
  const bool keeps_group = fchown(fd, status.st_uid, status.st_gid) == 0 ||
                           fchown(fd, static_cast<uid_t>(-1), status.st_gid) == 0;
  // If the file gets a different group, that group gets no more access than "others" had.
  if (!keeps_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  constexpr const char *kAcl = "system.posix_acl_access";
  char acl[4096];
  if (const ssize_t size = getxattr(model.c_str(), kAcl, acl, sizeof acl); size > 0) {
    fsetxattr(fd, kAcl, acl, size, 0);
  } else {
    // The new file may have inherited an ACL from the folder's default ACL.
    fremovexattr(fd, kAcl);
  }
  fchmod(fd, mode);
}

// Returns false if `to` already exists.
bool copy_file(const std::string &from, const std::string &to) {
  const Closing source{open(from.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat status{};
  if (source.fd < 0 || fstat(source.fd, &status) != 0) fail_with(errno, "can't copy the file");
  const Closing copy{open(to.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600)};
  if (copy.fd < 0 && errno == EEXIST) return false;
  if (copy.fd < 0) fail_with(errno, "can't create a file in its folder");
  try {
    copy_access(from, status, copy.fd);
    std::string buffer(std::min<size_t>(status.st_size, 1 << 20), '\0');
    for (int64_t done = 0; done < status.st_size;) {
      const ssize_t count = pread(source.fd, buffer.data(), buffer.size(), done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_with(count < 0 ? errno : EIO, "can't copy the file");
      write_all(copy.fd, done, {buffer.data(), static_cast<size_t>(count)});
      done += count;
    }
    sync_file(copy.fd);
  } catch (...) {
    unlink(to.c_str());
    throw;
  }
  return true;
}

}  // namespace

NewFile::NewFile(std::string temporary_prefix, const std::string &predecessor,
                 std::function<void()> before_naming)
    : temporary_prefix_(std::move(temporary_prefix)), before_naming_(std::move(before_naming)) {
  struct stat old{};
  const bool inherits = stat(predecessor.c_str(), &old) == 0 && S_ISREG(old.st_mode);
  const mode_t mode = inherits ? 0600 : 0666;
  // A file with no name vanishes even if the process is killed. Naming it later needs /proc.
  if (access("/proc/self/fd", X_OK) == 0)
    fd_ = open(folder_of(temporary_prefix_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (fd_ < 0) {
    claim_temporary_name([&](const std::string &path) {
      fd_ = open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
      if (fd_ < 0 && errno != EEXIST) fail_with(errno, "can't create a file in its folder");
      return fd_ >= 0;
    });
  }
  if (inherits) copy_access(predecessor, old, fd_);
}

NewFile::~NewFile() {
  if (fd_ >= 0) ::close(fd_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

// Calls `create` with new temporary paths until it succeeds.
void NewFile::claim_temporary_name(const std::function<bool(const std::string &)> &create) {
  static std::atomic<unsigned> counter;
  before_naming_();
  while (temporary_.empty()) {
    std::string path = concat(temporary_prefix_, getpid(), "-", counter++, ".tmp");
    if (create(path)) temporary_ = std::move(path);
  }
}

void NewFile::write_at(int64_t offset, std::string_view bytes) {
  const bool suits = bytes.size() >= 1 << 20 && offset % kBlock == 0 &&
                     bytes.size() % kBlock == 0 && is_aligned(bytes.data(), kBlock);
  if (suits && may_bypass_cache_ && fcntl(fd_, F_SETFL, O_DIRECT) == 0) {
    const ssize_t count = pwrite(fd_, bytes.data(), bytes.size(), offset);
    fcntl(fd_, F_SETFL, 0);
    // After any failure, a buffered write is tried next, and reports the error if it is real.
    may_bypass_cache_ = count == std::ssize(bytes);
    if (may_bypass_cache_) return;
  }
  write_all(fd_, offset, bytes);
}

void NewFile::sync() { sync_file(fd_); }

std::string NewFile::own_path() const {
  return temporary_.empty() ? concat("/proc/self/fd/", fd_) : temporary_;
}

bool NewFile::link_as(const std::string &path) const {
  const int flags = temporary_.empty() ? AT_SYMLINK_FOLLOW : 0;
  return linkat(AT_FDCWD, own_path().c_str(), AT_FDCWD, path.c_str(), flags) == 0;
}

// Returns false if `path` already exists. File systems refuse hard links with many different
// errors, so a copy is tried after any failure.
bool NewFile::link_or_copy_as(const std::string &path) const {
  return link_as(path) || copy_file(own_path(), path);
}

void NewFile::close() {
  if (fd_ < 0) return;
  claim_temporary_name([this](const std::string &path) { return link_or_copy_as(path); });
  ::close(std::exchange(fd_, -1));
}

void NewFile::duplicate_as(const std::string &path) {
  if (!link_or_copy_as(path)) fail_with(EEXIST, "can't create a file in its folder");
}

void NewFile::move_to(const std::string &path) {
  // link() can't replace a file, but if `path` is free it avoids the need for a temporary name.
  if (temporary_.empty() && link_as(path)) return;
  close();
  if (rename(temporary_.c_str(), path.c_str()) != 0) fail_with(errno, "can't replace the file");
  temporary_.clear();
}

LockFile::LockFile(std::string path) : path_(std::move(path)) {
  for (;;) {
    constexpr int kFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    fd_ = open(path_.c_str(), O_CREAT | O_EXCL | O_RDWR | kFlags, 0666);
    const bool existed = fd_ < 0 && errno == EEXIST;
    if (existed) {
      // NFS locks only what is open for writing, which another user's file may not allow.
      fd_ = open(path_.c_str(), O_RDWR | kFlags);
      if (fd_ < 0 && errno == EACCES) fd_ = open(path_.c_str(), O_RDONLY | kFlags);
      if (fd_ < 0 && errno == ENOENT) continue;
    }
    if (fd_ < 0)
      fail_with(errno, existed ? "can't open its lock file" : "can't create a file in its folder");
    int result;
    do {
      result = flock(fd_, LOCK_EX);
    } while (result != 0 && errno == EINTR);
    was_abandoned_ = existed && result == 0;

    // A holder unlinks the file before it unlocks, and a lock on an unlinked file excludes nobody.
    // So the lock counts only if the path still names the locked file.
    struct stat held{}, named{};
    if (result != 0 || (fstat(fd_, &held) == 0 && lstat(path_.c_str(), &named) == 0 &&
                        held.st_ino == named.st_ino)) {
      return;
    }
    close(fd_);
  }
}

LockFile::~LockFile() {
  if (!keeps_file_) unlink(path_.c_str());
  flock(fd_, LOCK_UN);  // close() alone wouldn't unlock while a forked child has the descriptor
  close(fd_);
}

void LockFile::write(std::string_view text) {
  write_all(fd_, 0, text);
  sync_file(fd_);
}

std::optional<std::pair<uint64_t, uint64_t>> identity_of(const std::string &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

bool is_taken(const std::string &path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0;
}

std::string follow_links(std::string path) {
  // stat() also refuses a loop of links, and a link that the kernel wouldn't follow for this user.
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 && errno != ENOENT) fail_with(errno, "can't write the file");
  constexpr int kMaxLinks = 40;
  for (int links = 0; links <= kMaxLinks; ++links) {
    char target[PATH_MAX];
    const ssize_t size = readlink(path.c_str(), target, sizeof target);
    if (size < 0 && errno != EINVAL && errno != ENOENT) fail_with(errno, "can't write the file");
    if (size <= 0) return path;
    path = (target[0] == '/' ? "" : folder_of(path)).append(target, size);
  }
  fail_with(ELOOP, "can't write the file");
}

void check_replaceable(const std::string &path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) {
    if (errno == ENOENT) return;
    fail_with(errno, "can't write the file");
  }
  if (S_ISLNK(status.st_mode)) return;
  if (!S_ISREG(status.st_mode))
    fail_with(S_ISDIR(status.st_mode) ? EISDIR : EINVAL, "can't replace what is not a plain file");
  if (!(status.st_mode & 0222)) fail_with(EACCES, "can't replace a read-only file");
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno != ENOENT)
    fail_with(errno, "can't replace a read-only file");
}

void remove_file(const std::string &path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_with(errno, "can't remove the old file");
}

void sync_folder(const std::string &path) {
  const Closing folder{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (folder.fd >= 0) fsync(folder.fd);
}

int64_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

}  // namespace tw::os
