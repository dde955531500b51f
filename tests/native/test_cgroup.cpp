// The CPU quota, from files laid out as the kernel's documentation gives them.
#include <map>

#include "check.h"
#include "core/os/cgroup.h"

namespace {

using Files = std::map<std::string, std::string>;

std::optional<int> quota(const Files &files) {
  return tw::cgroup_cpu_quota([&](const std::string &path) {
    return files.contains(path) ? std::optional(files.at(path)) : std::nullopt;
  });
}

void test_version_2() {
  Files files = {
      {"/proc/self/cgroup", "0::/pods/web:1\n"},
      {"/proc/self/mountinfo",
       "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
       "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"},
      {"/sys/fs/cgroup/pods/web:1/cpu.max", "max 100000\n"}};
  CHECK(!quota(files));
  files["/sys/fs/cgroup/pods/web:1/cpu.max"] = "250000 100000\n";
  CHECK(quota(files) == 3);
  files["/sys/fs/cgroup/pods/cpu.max"] = "5000 100000\n";
  CHECK(quota(files) == 1);
}

void test_version_1_in_a_container() {
  Files files = {{"/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n"},
                 {"/proc/self/mountinfo",
                  "40 30 0:30 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
                  "41 30 0:31 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"},
                 {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                 {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n"}};
  CHECK(!quota(files));
  files["/sys/fs/cgroup/cpu/cpu.cfs_quota_us"] = "200000\n";
  CHECK(quota(files) == 4);
}

}  // namespace

int main() {
  CHECK(!quota({}));
  test_version_2();
  test_version_1_in_a_container();
}
