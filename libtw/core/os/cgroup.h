// The CPU quota of a Linux control group, as containers set it.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace tw {

using ReadText = std::function<std::optional<std::string>(const std::string &path)>;

// The tightest quota on this process's cgroup or one above it, in CPUs, rounded up. It knows both
// versions of the interface.
std::optional<int> cgroup_cpu_quota(const ReadText &read);

}  // namespace tw
