// The memory under tensors, which may still be waiting in a file.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "core/bytes.h"

namespace tw {

// Thread-safe, apart from require_alignment().
class Storage {
 public:
  using Loader = std::function<Bytes()>;

  explicit Storage(Bytes bytes) : bytes_(std::move(bytes)) {}

  // `load` runs when the bytes are first needed, and again at the next need if it throws.
  explicit Storage(Loader load) : load_(std::move(load)) {}

  // A storage that throws this error whenever it is read.
  static std::shared_ptr<Storage> unreadable(tw_status status, std::string why);

  // Call before the storage is shared.
  void require_alignment(int64_t alignment);

  // The bytes at whatever address they have, which is enough for copying them.
  Bytes bytes();

  // The bytes at the required alignment, moved for good if need be. The address stays valid for as
  // long as the storage.
  std::byte *aligned_data();

 private:
  void load_locked();

  std::mutex mutex_;
  Loader load_;
  Bytes bytes_;
  int64_t alignment_ = 1;
};

}  // namespace tw
