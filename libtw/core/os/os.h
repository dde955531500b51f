// What libtw asks of the operating system. A port writes this, file.h and new_file.h again.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw::os {

// Throws TW_ERR_IO, with `action` and the text for the errno `code`.
[[noreturn]] void fail_with(int code, std::string_view action);

struct FileInfo {
  bool is_folder;
  int64_t size;
};

// Follows links. Nothing if there is no such file.
std::optional<FileInfo> file_info(const std::string &path);

// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::string &path);

// Makes a folder, and any of its parents that are missing.
void make_folders(const std::string &path);

// `path` as it would be from any working directory. Links are left as they are.
std::string absolute_path(const std::string &path);

// The text of a small file, such as those that the kernel serves, if it can be read.
std::optional<std::string> read_text(const std::string &path);

inline constexpr int64_t kHugePage = 2 << 20;
void prefer_huge_pages(void *memory, int64_t size);

// How many CPUs the affinity mask and the cgroup's quota allow; at least 1.
int usable_cpus();

// The size of one core's second-level cache, or 0 if it is unknown.
int64_t l2_cache_bytes();

// Asks that every thread of this process and of its forks may use AMX. Signal frames are then
// larger, so Linux refuses if a thread has too small a signal stack, and afterwards refuses such
// stacks.
bool allow_tile_registers();

// Starts a thread that is never joined and takes no signals meant for the process. False on
// failure.
bool start_thread(void *(*body)(void *), void *argument);

void call_in_forked_child(void (*handler)());

// Loads a shared library for good. If it can't, it returns null and says `why`.
void *load_library(const char *name, std::string &why);

// Null if the library has no such symbol.
void *find_symbol(void *library, const char *name);

}  // namespace tw::os
