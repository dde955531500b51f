// What writing asks of the operating system: files that appear whole, and a lock between writers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tw::os {

// A file that leaves no trace unless move_to() gives it a path.
class NewFile {
 public:
  // The new file takes the owner and the permissions of `predecessor`, if that exists. The file
  // stays unnamed for as long as the file system allows. When it needs a name, `before_naming` is
  // called, and the file gets a path that starts with `temporary_prefix`.
  NewFile(std::string temporary_prefix, const std::string &predecessor,
          std::function<void()> before_naming);
  NewFile(const NewFile &) = delete;
  NewFile &operator=(const NewFile &) = delete;
  ~NewFile();

  // Large writes whose offset, size and address are multiples of kBlock use direct I/O. The file is
  // synced anyway, and filling the page cache would cost more than the write and would evict the
  // input.
  static constexpr int64_t kBlock = 4096;
  void write_at(int64_t offset, std::string_view bytes);

  // Flushes the file to disk. Call it after the last write, and before any of the functions below.
  void sync();

  // Closes the descriptor. An unnamed file gets its temporary name first, since it would otherwise
  // vanish.
  void close();

  // Makes a hard link at `path`, which must be free, or a copy where there are no hard links.
  void duplicate_as(const std::string &path);

  // Replaces whatever is at `path` in one step. A symbolic link is replaced, not followed.
  void move_to(const std::string &path);

 private:
  std::string own_path() const;
  bool link_as(const std::string &path) const;
  bool link_or_copy_as(const std::string &path) const;
  void claim_temporary_name(const std::function<bool(const std::string &)> &create);

  const std::string temporary_prefix_;
  const std::function<void()> before_naming_;
  std::string temporary_;  // empty while the file has no name
  int fd_ = -1;
  bool may_bypass_cache_ = true;
};

// A lock file, which excludes other threads and processes. The file exists only while the lock is
// held, or after its holder was killed. On a file system without locks, it excludes nobody.
class LockFile {
 public:
  // Waits for the lock.
  explicit LockFile(std::string path);
  LockFile(const LockFile &) = delete;
  LockFile &operator=(const LockFile &) = delete;
  ~LockFile();

  // Whether the file was there already, with nobody holding it.
  bool was_abandoned() const { return was_abandoned_; }

  // Stores text for the next holder, which reads it if this holder is killed or calls abandon().
  void write(std::string_view text);
  void abandon() { keeps_file_ = true; }

 private:
  const std::string path_;
  int fd_ = -1;
  bool was_abandoned_ = false, keeps_file_ = false;
};

// Returns the device and the inode, which all paths to one file share, or nothing if there is no
// such file.
std::optional<std::pair<uint64_t, uint64_t>> identity_of(const std::string &path);

// Whether anything has this path, even a dangling link.
bool is_taken(const std::string &path);

// The path that open() would write to for `path`. The file there needn't exist.
std::string follow_links(std::string path);

// Throws unless `path` is free, a symbolic link, or a plain file that may be written. A file with
// no write permission for anyone is refused for root too.
void check_replaceable(const std::string &path);

// Removes a file. A missing file is not an error.
void remove_file(const std::string &path);

// Makes the changes to the folder's names durable, where the file system can.
void sync_folder(const std::string &path);

// How many descriptors the process may have open.
int64_t descriptor_limit();

}  // namespace tw::os
