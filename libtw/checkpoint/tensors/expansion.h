// Counts the memory that making sparse and expanded tensors dense adds to a load of all tensors.
#pragma once

#include "checkpoint/document/document.h"

namespace tw {

// How many of a tensor's elements the file doesn't store: the zeros of a sparse tensor, or the
// repeats of an expanded one.
int64_t implied_elements(const Leaf &leaf);

class Expansion {
 public:
  explicit Expansion(const Limits &limits) : limit_(limits.max_expanded_bytes) {}

  // Counts a dense copy of `leaf` in `dtype`.
  void add(const Leaf &leaf, tw_dtype dtype);

  // Throws if the copies so far add more than max_expanded_bytes.
  void check() const;

 private:
  const int64_t limit_;
  int64_t bytes_ = 0;
};

}  // namespace tw
