#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "core/bytes.h"
#include "core/error.h"
#include "core/new_file.h"
#include "core/os.h"

namespace tw::os {
namespace {

// Calls `create` with unused names in `folder` until one is free, and returns that.
template <class Create>
std::string claim_name(const std::string &folder, const Create &create) {
  static std::atomic<unsigned> counter;
  for (;;) {
    std::string name = concat(folder, "/.tw-", getpid(), "-", counter++, ".tmp");
    if (create(name.c_str())) return name;
    if (errno != EEXIST) fail_with(errno, "can't create a file in its folder");
  }
}

}  // namespace

NewFile::NewFile(const std::string &path) {
  // A link is written through, as by open().
  char resolved[PATH_MAX];
  target_ = realpath(path.c_str(), resolved) ? resolved : absolute_path(path);
  folder_ = target_.substr(0, std::max<size_t>(target_.rfind('/'), 1));
  struct stat old{};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) fail_with(errno, "can't write the file");
  if (replaces && !S_ISREG(old.st_mode)) {
    fail_with(S_ISDIR(old.st_mode) ? EISDIR : EINVAL, "can't replace what is not a plain file");
  }
  // A file with no name vanishes even if the process is killed. Naming it later needs /proc.
  if (access("/proc/self/fd", X_OK) == 0)
    fd_ = open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (fd_ < 0) {
    temporary_ = claim_name(folder_, [this](const char *name) {
      return (fd_ = open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666)) >= 0;
    });
  }
  if (replaces) fchmod(fd_, old.st_mode & 0777);
}

NewFile::~NewFile() {
  close(fd_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void NewFile::write_at(int64_t offset, std::string_view bytes) {
  const bool suits = bytes.size() >= 1 << 20 && offset % kBlock == 0 &&
                     bytes.size() % kBlock == 0 && is_aligned(bytes.data(), kBlock);
  if (suits && may_bypass_cache_ && fcntl(fd_, F_SETFL, O_DIRECT) == 0) {
    const ssize_t count = pwrite(fd_, bytes.data(), bytes.size(), offset);
    fcntl(fd_, F_SETFL, 0);
    // Whatever went wrong, the plain way is tried next, and reports it if it is real.
    may_bypass_cache_ = count == std::ssize(bytes);
    if (may_bypass_cache_) return;
  }
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd_, bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) fail_with(errno, "can't write the file");
    done += std::max<ssize_t>(count, 0);
  }
}

void NewFile::commit() {
  if (fsync(fd_) != 0) fail_with(errno, "can't write the file");
  if (temporary_.empty()) {
    const std::string self = concat("/proc/self/fd/", fd_);
    temporary_ = claim_name(folder_, [&](const char *name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_with(errno, "can't replace the file");
  temporary_.clear();
  // Some file systems can't sync a folder, and the file is in place either way.
  if (const int folder = open(folder_.c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

}  // namespace tw::os
