// Memory that is kept from call to call, so that a warm one allocates nothing.
#pragma once

#include "core/bytes.h"

namespace tw {

class Scratch {
 public:
  // Makes room, from the start of a cache line. What was there may be lost.
  void reserve(int64_t size);
  // Frees it if it is too large to keep.
  void trim();
  std::byte *data() const { return memory_.data; }

 private:
  Bytes memory_;
};

// A loan of the calling thread's Scratch for one purpose, of which it has one at a time.
class ThreadScratch {
 public:
  enum class Purpose { Tasks, Indices };

  ThreadScratch(Purpose purpose, int64_t size);
  ThreadScratch(const ThreadScratch &) = delete;
  ~ThreadScratch() { scratch_.trim(); }

  std::byte *data() const { return scratch_.data(); }

 private:
  Scratch stand_in_;
  Scratch &scratch_;
};

}  // namespace tw
