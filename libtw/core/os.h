// All that libtw asks of the operating system. A port writes these again, and nothing else.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/bytes.h"

namespace tw::os {

// A file's bytes, writable without changing the file: mapped if `map` is set and that is possible,
// and else read.
Bytes load_file(const char *path, bool map);

// The text of a small file, such as those that the kernel serves, if it can be read.
std::optional<std::string> read_text(const std::string &path);

inline constexpr int64_t kHugePage = 2 << 20;
void prefer_huge_pages(void *memory, int64_t size);

// How many CPUs the affinity mask and the cgroup's quota allow; at least 1.
int usable_cpus();

// The size of one core's second-level cache, or 0 if it is unknown.
int64_t l2_cache_bytes();

// Starts a thread that is never joined and takes no signals meant for the process. False on
// failure.
bool start_thread(void *(*body)(void *), void *argument);

void call_in_forked_child(void (*handler)());

}  // namespace tw::os
