#include "core/os/cgroup.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <string_view>
#include <vector>

#include "core/arithmetic.h"

namespace tw {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

bool lists_cpu(std::string_view controllers) {
  return std::ranges::count(split(controllers, ','), "cpu") > 0;
}

int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Returns INT_MAX if there is no quota, which cgroup version 2 writes as "max" and version 1 as -1.
int quota_in(const std::string &folder, bool version2, const ReadText &read) {
  const std::string both = version2 ? read(folder + "/cpu.max").value_or("")
                                    : read(folder + "/cpu.cfs_quota_us").value_or("") + ' ' +
                                          read(folder + "/cpu.cfs_period_us").value_or("");
  const auto fields = split(both, ' ');
  const int64_t quota = leading_number(fields.front()), period = leading_number(fields.back());
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), INT_MAX));
}

// Lines of /proc/self/cgroup are "id:controllers:path", with no controllers in version 2.
std::string_view own_group(std::string_view groups, bool version2) {
  for (const std::string_view line : split(groups, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() >= 3 && (version2 ? fields[1].empty() : lists_cpu(fields[1]))) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return {};
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const ReadText &read) {
  const std::string groups = read("/proc/self/cgroup").value_or("");
  const std::string mounts = read("/proc/self/mountinfo").value_or("");
  int tightest = INT_MAX;
  for (const std::string_view line : split(mounts, '\n')) {
    // "id parent device root mount-point options [tags] - type source super-options"
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3], root = fields[3];
    const bool version2 = type == "cgroup2";
    if (!version2 && !(type == "cgroup" && lists_cpu(fields.back()))) continue;

    // A container may see only the part of the tree under `root`.
    std::string_view group = own_group(groups, version2);
    if (root != "/") group = group.starts_with(root) ? group.substr(root.size()) : "";
    std::string folder(fields[4]);
    tightest = std::min(tightest, quota_in(folder, version2, read));
    for (const std::string_view step : split(group, '/')) {
      if (step.empty()) continue;
      folder.append("/").append(step);
      tightest = std::min(tightest, quota_in(folder, version2, read));
    }
  }
  return tightest == INT_MAX ? std::nullopt : std::optional(tightest);
}

}  // namespace tw
