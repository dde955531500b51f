// The memory under tensors, which may still be waiting in a file.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/lock.h"
#include "tensor/source.h"

namespace tw {

// A storage with a source reads it when an address is first asked for, and frees that memory with
// the last Hold. Copies come straight from the source until then. Thread-safe, apart from
// require_alignment().
class Storage {
 public:
  // What a tensor has of its storage. A plain shared_ptr keeps only the means to read it again.
  class Hold {
   public:
    explicit Hold(std::shared_ptr<Storage> storage);
    Hold(const Hold &other) : Hold(other.storage_) {}
    Hold(Hold &&) noexcept = default;
    Hold &operator=(Hold other) noexcept {
      storage_.swap(other.storage_);
      return *this;
    }
    ~Hold();

    const std::shared_ptr<Storage> &get() const { return storage_; }
    Storage *operator->() const { return storage_.get(); }

   private:
    std::shared_ptr<Storage> storage_;
  };

  explicit Storage(Bytes bytes)
      : bytes_(std::move(bytes)), loaded_(true), exposed_(true), permanent_(true) {}
  explicit Storage(Source source) : source_(std::move(source)) {}

  // A storage that throws this error whenever it is read.
  static std::shared_ptr<Storage> unreadable(tw_status status, std::string why);

  // Call before the storage is shared.
  void require_alignment(int64_t alignment);

  // The functions below take the range of bytes that the caller will use.

  // Throws if the bytes can't be read, or are not the ones that were saved.
  void check(int64_t offset, int64_t size);

  // The range, verified, at whatever address it has, which is enough for copying it.
  Bytes read(int64_t offset, int64_t size);

  // The range as a source, if that is where read() would copy it from, or decode it from.
  std::optional<Source> unread(int64_t offset, int64_t size);

  // The start of the storage, at the required alignment. The range is verified, unless it lies in a
  // file's mapping. The address stays valid for as long as a Hold.
  std::byte *expose(int64_t offset, int64_t size);

  // The address, if it has been handed out, and so is where others may know these bytes from.
  const std::byte *exposed_data();

  // All the bytes, verified, in memory that is the caller's alone.
  Bytes copy();
  int64_t size();

  // Frees what was decoded for copying, unless its address has been handed out.
  void forget();

  // Says that no further tensor will be made from the checkpoint, so that the storage can let go of
  // its file once it has all of its bytes.
  void outlive_checkpoint();

 private:
  void load(int64_t offset, int64_t size);
  void load_blocks(int64_t offset, int64_t size);
  void unload();
  void release_source();

  ForkSafeLock mutex_;
  std::atomic<int32_t> holds_ = 0;
  Source source_;
  Bytes bytes_;
  std::vector<bool> missing_;  // for each block of bytes_; empty unless it is loaded in blocks
  int32_t alignment_ = 1;
  bool loaded_ = false, exposed_ = false;
  bool permanent_ = false;  // the bytes stay after the last Hold
  bool was_unloaded_ = false, outlives_checkpoint_ = false;
};

}  // namespace tw
