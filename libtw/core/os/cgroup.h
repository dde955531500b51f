// The CPU quota of a Linux control group, as containers set it.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace tw {

using ReadText = std::function<std::optional<std::string>(const std::string &path)>;

// Returns the tightest quota on this process's cgroup or any ancestor, in CPUs, rounded up. It
// reads both cgroup v1 and v2.
std::optional<int> cgroup_cpu_quota(const ReadText &read);

}  // namespace tw
