// Reading a file as it was when it was opened.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/bytes.h"
#include "core/lock.h"

namespace tw::os {

// Every read gives the bytes that the file had when it was opened, or throws. Thread-safe.
//
// A file keeps its descriptor while the process has many to spare, and so stays readable after it
// is unlinked or replaced. Otherwise each read opens it again by its path.
class File {
 public:
  enum class Role {
    Whole,  // the file that the user named, which may be a pipe
    Part,   // one file of many, which gives up its descriptor sooner and is named in errors
  };

  File(const std::string &path, Role role);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() { close(); }

  // The absolute path, with symbolic links unresolved.
  const std::string &path() const { return path_; }
  int64_t size() const { return size_; }
  bool is_pipe() const { return is_pipe_; }
  bool has_descriptor() const { return fd_ >= 0; }

  // Fills `into` from a range that lies within size().
  void read(int64_t offset, const Bytes &into) const;

  // Reads a pipe to its end. `progress` gets the number of bytes so far, at least ten times a
  // second and after each signal, and may throw.
  Bytes drain(const std::function<void(int64_t)> &progress) const;

  // Returns a private mapping, whose writes don't reach the file, or nothing if the file can't be
  // mapped.
  std::optional<Bytes> map() const;

  // False once path() leads to another file, or to none.
  bool is_at_its_path() const;

  // Gives up the descriptor. No other thread may be reading.
  void close();

 private:
  class Descriptor;

  // A hash of the first bytes of an earlier read, used to detect a rewrite.
  struct Sample {
    int64_t offset = 0;
    uint32_t size = 0;
    size_t hash = 0;
  };

  void check_unchanged(int fd) const;
  void keep_sample(int64_t offset, const Bytes &bytes) const;
  bool samples_are_unchanged(int fd) const;
  [[noreturn]] void fail_changed(std::string_view how) const;

  const std::string path_;
  const Role role_;
  int fd_ = -1;
  bool is_pipe_ = false;
  uint64_t device_ = 0, inode_ = 0;
  int64_t size_ = 0, modified_ = 0;
  // The last ctime at which the content is known to have been unchanged, and a digest of the
  // inode's link count, mode and owner at that time.
  mutable std::atomic<int64_t> changed_ = 0;
  mutable std::atomic<uint64_t> attributes_ = 0;
  mutable ForkSafeLock mutex_;  // guards the members below
  mutable std::array<Sample, 8> samples_;
  mutable size_t sample_count_ = 0;
};

}  // namespace tw::os
