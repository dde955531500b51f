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
  // The file takes the owner and the permissions of `predecessor`, if that exists. It has no name
  // for as long as the file system allows. Then `before_naming` is called, and the file gets a path
  // that starts with `temporary_prefix`.
  NewFile(std::string temporary_prefix, const std::string &predecessor,
          std::function<void()> before_naming);
  NewFile(const NewFile &) = delete;
  NewFile &operator=(const NewFile &) = delete;
  ~NewFile();

  // Large writes whose offset, size and address are multiples of kBlock go straight to the disk.
  // The file is synced anyway, and filling the page cache costs more than the writing, and evicts
  // the input.
  static constexpr int64_t kBlock = 4096;
  void write_at(int64_t offset, std::string_view bytes);

  // Ends the writing. Call it before any of the functions below.
  void sync();

  // Frees the descriptor, for which the file needs its temporary name.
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

// A file that one holder has at a time, among threads and processes. It exists only while it is
// held, or after its holder was killed. On a file system without locks it excludes nobody.
class LockFile {
 public:
  // Waits for the lock.
  explicit LockFile(std::string path);
  LockFile(const LockFile &) = delete;
  LockFile &operator=(const LockFile &) = delete;
  ~LockFile();

  // Whether the file was there already, with nobody holding it.
  bool was_abandoned() const { return was_abandoned_; }

  // The text is for the next holder to read, if this one abandons the file.
  void write(std::string_view text);
  void abandon() { keeps_file_ = true; }

 private:
  const std::string path_;
  int fd_ = -1;
  bool was_abandoned_ = false, keeps_file_ = false;
};

// The device and the inode, which all paths to one file share. Nothing if there is no such file.
std::optional<std::pair<uint64_t, uint64_t>> identity_of(const std::string &path);

// Whether anything has this path, even a dangling link.
bool is_taken(const std::string &path);

// The path that open() would write to for `path`. The file there needn't exist.
std::string follow_links(std::string path);

// Throws unless `path` is free, a symbolic link, or a plain file that may be written. A file with
// no write permission for anyone is refused for root too.
void check_replaceable(const std::string &path);

// A file that is missing is no error.
void remove_file(const std::string &path);

// Makes the changes to the folder's names durable, where the file system can.
void sync_folder(const std::string &path);

// How many descriptors the process may have open.
int64_t descriptor_limit();

}  // namespace tw::os
