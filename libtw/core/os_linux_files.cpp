#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "core/error.h"
#include "core/os.h"

namespace tw::os {
namespace {

class File {
 public:
  // Without O_NONBLOCK, opening a pipe that nobody writes to would hang.
  explicit File(const char *path) : fd_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {}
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
    fcntl(fd_, F_SETFL, 0);  // from here on, wait for a pipe's writer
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
  const auto map = [&](int protection) {
    void *start = mmap(nullptr, length, protection, MAP_PRIVATE | MAP_NORESERVE, file.fd(), 0);
    if (start == MAP_FAILED) return std::shared_ptr<std::byte>();
    return std::shared_ptr<std::byte>(static_cast<std::byte *>(start),
                                      [length](void *at) { munmap(at, length); });
  };
  const auto writable = map(PROT_READ | PROT_WRITE);
  if (!writable) return std::nullopt;
  // Only a checksum ever reads the second mapping. Without one, checksums are taken at first use.
  const auto original = map(PROT_READ);
  return Bytes{
      std::make_shared<std::array<std::shared_ptr<std::byte>, 2>>(std::array{writable, original}),
      writable.get(), size, original.get()};
}

}  // namespace

void fail_with(int code, std::string_view action) {
  throw Error(TW_ERR_IO, concat(action, ": ", std::generic_category().message(code)), code);
}

Bytes load_file(const char *path, bool map) {
  const File file(path);
  struct stat status{};
  if (file.fd() < 0 || fstat(file.fd(), &status) != 0) fail_with(errno, "can't open the file");
  if (S_ISDIR(status.st_mode)) {
    fail_with(EISDIR, "can't open the file");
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

std::optional<FileInfo> file_info(const std::string &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) return FileInfo{S_ISDIR(status.st_mode), status.st_size};
  if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return std::nullopt;
  fail_with(errno, "can't open the file");
}

std::vector<std::string> list_folder(const std::string &path) {
  const std::unique_ptr<DIR, int (*)(DIR *)> folder(opendir(path.c_str()), closedir);
  if (!folder) fail_with(errno, "can't list the folder");
  std::vector<std::string> names;
  while (const dirent *entry = readdir(folder.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::string absolute_path(const std::string &path) {
  char here[PATH_MAX];
  return path.starts_with('/') || !getcwd(here, sizeof here) ? path : concat(here, "/", path);
}

}  // namespace tw::os
