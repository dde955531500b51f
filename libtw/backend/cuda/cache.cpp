#include "backend/cuda/cache.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/crc32.h"
#include "backend/cuda/registry.h"
#include "core/os/new_file.h"
#include "core/os/os.h"

namespace tw::cuda {

std::string cache_folder() {
  for (const auto &[variable, rest] :
       {std::pair("TW_CACHE_DIR", ""), {"XDG_CACHE_HOME", "/libtw"}, {"HOME", "/.cache/libtw"}}) {
    const char *const value = std::getenv(variable);
    if (value && *value) return concat(value, rest);
  }
  fail(TW_ERR_IO, "libtw has no cache folder, since HOME is not set");
}

// A slice of a GPU has the name of the whole GPU, but fewer multiprocessors.
Cache::Cache(const Device &device, std::string_view operator_name) {
  const tw_cuda_properties &chip = device.properties;
  std::string gpu = chip.name;
  std::ranges::replace_if(gpu, [](char c) { return c == ' ' || c == '/'; }, '-');
  subfolder_ = concat("/plans/", gpu, "-sm", chip.major, chip.minor, "-", chip.multiprocessors, "/",
                      operator_name, "-", kShippedDigest, "/");
  folder_ = cache_folder() + subfolder_;
}

std::vector<std::string> Cache::names() const {
  return os::file_info(folder_) ? os::list_folder(folder_) : std::vector<std::string>();
}

std::optional<std::string> Cache::read(std::string_view name) const {
  constexpr int64_t kLargestFile = 64 << 20;
  const std::string path = concat(folder_, name);
  // A pipe or a device, which might never end, has a size of 0.
  const auto file = os::file_info(path);
  if (!file || file->size == 0 || file->size > kLargestFile) return std::nullopt;
  const std::string text = os::read_text(path).value_or("");
  const size_t start = text.find('\n') + 1;
  std::string content = text.substr(start);
  if (text.substr(0, start) != checksum_line(name, content)) return std::nullopt;
  return content;
}

void Cache::write(std::string_view name, std::string_view content) const {
  os::make_folders(folder_);
  os::NewFile file(folder_ + ".unfinished", "", [] {});
  file.write_at(0, concat(checksum_line(name, content), content));
  file.sync();
  file.move_to(concat(folder_, name));
}

std::string Cache::checksum_line(std::string_view name, std::string_view content) const {
  return concat(crc32_of(content, crc32_of(concat(subfolder_, name))), "\n");
}

}  // namespace tw::cuda
