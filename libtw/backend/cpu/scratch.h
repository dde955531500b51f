// Scratch memory that is kept from call to call, so that repeated calls allocate nothing.
#pragma once

#include "core/bytes.h"

namespace tw {

class Scratch {
 public:
  // Ensures room for `size` bytes, aligned to a cache line. The old contents may be lost.
  void reserve(int64_t size);
  // Frees the memory if it is too large to keep.
  void trim();
  std::byte *data() const { return memory_.data; }

 private:
  Bytes memory_;
};

// Borrows the calling thread's Scratch for one purpose. A thread may hold only one ThreadScratch
// for each purpose at a time.
class ThreadScratch {
 public:
  enum class Purpose { Tasks, Indices, Slab };

  ThreadScratch(Purpose purpose, int64_t size);
  ThreadScratch(const ThreadScratch &) = delete;
  ~ThreadScratch() { scratch_.trim(); }

  std::byte *data() const { return scratch_.data(); }

 private:
  Scratch stand_in_;
  Scratch &scratch_;
};

}  // namespace tw
