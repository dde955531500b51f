// The bytes that tensors are views of, which may not have been read from their file yet.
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

class QuantizedMatrix;

// A Storage that has a source reads it when its address is first asked for, and frees that memory
// when the last Hold is destroyed. While it is not loaded, copies come straight from the source. A
// Storage is thread-safe, apart from require_alignment().
class Storage {
 public:
  // A tensor's reference to its storage, which keeps the loaded memory alive. A plain shared_ptr
  // keeps only the means to read the storage again.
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
  // `codes`, if given, is what `source` decodes.
  explicit Storage(Source source, std::shared_ptr<const QuantizedMatrix> codes = {})
      : source_(std::move(source)), codes_(std::move(codes)) {}

  // A storage that throws this error whenever it is read.
  static std::shared_ptr<Storage> unreadable(tw_status status, std::string why);

  // Call before the storage is shared.
  void require_alignment(int64_t alignment);

  // The functions below take the range of bytes that the caller will use.

  // Throws if the bytes can't be read, or are not the ones that were saved.
  void check(int64_t offset, int64_t size);

  // Returns the verified range, for copying. It may be at any address and alignment.
  Bytes read(int64_t offset, int64_t size);

  // Returns the range as a Source if read() would copy or decode it from there, and otherwise
  // nothing.
  std::optional<Source> unread(int64_t offset, int64_t size);

  // Returns the start of the storage, at the required alignment. The range is verified, unless it
  // lies in a file's mapping. The address stays valid while any Hold exists.
  std::byte *expose(int64_t offset, int64_t size);

  // Returns the address that expose() has handed out, or null. Other tensors may alias the storage
  // through that address.
  const std::byte *exposed_data();

  // Returns the bytes that the storage was made from. Call it only on such a storage.
  const Bytes &given_bytes() const { return bytes_; }

  // Null unless the storage was made from codes. See tensor/quantized.h.
  const std::shared_ptr<const QuantizedMatrix> &codes() const { return codes_; }

  // All the bytes, verified, in memory that is the caller's alone.
  Bytes copy();
  int64_t size();

  // Frees what was decoded for copying, unless its address has been handed out.
  void forget();

  // Declares that the checkpoint will make no further tensors, so that the storage can release its
  // file once it has read all of its bytes.
  void outlive_checkpoint();

 private:
  void load(int64_t offset, int64_t size);
  void load_blocks(int64_t offset, int64_t size);
  void unload();
  void release_source();

  ForkSafeLock mutex_;
  std::atomic<int32_t> holds_ = 0;
  Source source_;
  const std::shared_ptr<const QuantizedMatrix> codes_;
  Bytes bytes_;
  std::vector<bool> missing_;  // for each block of bytes_; empty unless it is loaded in blocks
  int32_t alignment_ = 1;
  bool loaded_ = false, exposed_ = false;
  bool permanent_ = false;  // the bytes stay after the last Hold
  bool was_unloaded_ = false, outlives_checkpoint_ = false;
};

}  // namespace tw
