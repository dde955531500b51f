// The memory under tensors, which may still be waiting in a file.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "core/bytes.h"
#include "core/lock.h"

namespace tw {

// Thread-safe, apart from require_alignment().
class Storage {
 public:
  using Loader = std::function<Bytes()>;
  // Throws if the bytes are not the ones that were saved.
  using Verifier = std::function<void(std::string_view)>;

  explicit Storage(Bytes bytes) : bytes_(std::move(bytes)), loaded_(true), exposed_(true) {}

  // `load` runs when the bytes are first needed, and again at the next need if it throws.
  explicit Storage(Loader load, Verifier verify = nullptr)
      : load_(std::move(load)), verify_(std::move(verify)) {}

  // A storage that throws this error whenever it is read.
  static std::shared_ptr<Storage> unreadable(tw_status status, std::string why);

  // `size` bytes of `whole`, from `offset`, which are verified by verifying all of it.
  static std::shared_ptr<Storage> part_of(std::shared_ptr<Storage> whole, int64_t offset,
                                          int64_t size);

  // Call before the storage is shared.
  void require_alignment(int64_t alignment);

  // The bytes at whatever address they have, which is enough for copying them. The first is
  // verified.
  Bytes bytes();
  Bytes unverified_bytes();

  // The bytes at the required alignment, moved for good if need be. They are verified unless they
  // stay in a file's mapping. The address stays valid for as long as the storage.
  std::byte *aligned_data();

  // The address, if it has been handed out, and so is where others may know these bytes from.
  const std::byte *exposed_data();

  // Frees what was decoded, if it can be loaded again. So that many views of one storage can't have
  // it decoded many times, this works only once.
  void forget();

 private:
  void load_locked();
  void verify_locked();

  ForkSafeLock mutex_;
  Loader load_;
  Verifier verify_;
  Bytes bytes_;
  std::shared_ptr<Storage> whole_;  // that this is a part of, and is exposed and forgotten with
  int64_t alignment_ = 1;
  bool loaded_ = false, exposed_ = false, forgotten_ = false;
};

}  // namespace tw
