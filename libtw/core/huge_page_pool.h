// Gathers small buffers on shared huge pages. Streaming through many buffers that each have small
// pages of their own misses the TLB every 4 KiB, which is costly in a virtual machine above all.
#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "core/bytes.h"

namespace tw {

// A pool is not thread-safe. Its buffers may outlive it, and are freed a slab at a time, so they
// should all live about equally long.
class HugePagePool {
 public:
  // Replaces `bytes` by a copy in the pool, unless it is large enough for huge pages of its own.
  // The first few buffers stay where they are too, so that a small total takes no huge page.
  void take(Bytes &bytes) {
    if (bytes.size >= kLarge || (offered_ += bytes.size) < kLarge) return;
    if (rest_.size < bytes.size) rest_ = allocate(kSlab);
    std::copy_n(bytes.data, bytes.size, rest_.data);
    bytes = rest_.slice(0, bytes.size);
    const int64_t taken = round_up(bytes.size, kAlignment);
    rest_ = rest_.slice(taken, rest_.size - taken);
  }

 private:
  // The unused end of a slab is never touched, and so takes no memory.
  static constexpr int64_t kLarge = 4 << 20, kSlab = 64 << 20, kAlignment = 64;

  Bytes rest_;
  int64_t offered_ = 0;
};

}  // namespace tw
