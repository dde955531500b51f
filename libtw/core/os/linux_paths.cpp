#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <memory>
#include <system_error>

#include "core/error.h"
#include "core/os/os.h"

namespace tw::os {

void fail_with(int code, std::string_view action) {
  throw Error(TW_ERR_IO, concat(action, ": ", std::generic_category().message(code)), code);
}

std::optional<std::string> read_text(const std::string &path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return std::nullopt;
  std::string text;
  char buffer[4096];
  ssize_t count = 0;
  while ((count = read(fd, buffer, sizeof buffer)) > 0)
    text.append(buffer, static_cast<size_t>(count));
  close(fd);
  return count == 0 ? std::optional(text) : std::nullopt;
}

// std::filesystem would bring the C++ runtime's locales into a release, which holds that runtime.
void make_folders(const std::string &path) {
  for (size_t end = 0; end != path.npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), 0777) == 0) continue;
    const int code = errno;
    struct stat status{};
    if (stat(folder.c_str(), &status) != 0) fail_with(code, "can't make the folder");
    if (!S_ISDIR(status.st_mode)) fail_with(ENOTDIR, "can't make the folder");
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
