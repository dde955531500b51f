// Writing a file so that its path holds the old content or the new, whole.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tw::os {

// A file that takes the place of `path` at commit(), and else leaves no trace.
class NewFile {
 public:
  explicit NewFile(const std::string &path);
  NewFile(const NewFile &) = delete;
  NewFile &operator=(const NewFile &) = delete;
  ~NewFile();

  // Large writes whose offset, size and address are multiples of kBlock go straight to the disk.
  // The file is synced anyway, and filling the page cache costs more than the writing, and evicts
  // the input.
  static constexpr int64_t kBlock = 4096;
  void write_at(int64_t offset, std::string_view bytes);
  void commit();

 private:
  std::string target_, folder_, temporary_;  // the last is empty while the file has no name
  int fd_ = -1;
  bool may_bypass_cache_ = true;
};

}  // namespace tw::os
