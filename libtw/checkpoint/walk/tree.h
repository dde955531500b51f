// A checkpoint's whole value, as the tw_values of the C ABI.
#pragma once

#include <memory_resource>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "tensor/handle.h"

namespace tw {

// Immutable, and independent of the checkpoint that it was made from.
class Tree {
 public:
  // `flags` are TW_TREE_* bits.
  Tree(const Checkpoint &checkpoint, uint64_t flags, const Skip &skip);

  const tw_value *root() const { return root_; }

 private:
  class Builder;

  std::pmr::monotonic_buffer_resource memory_;  // holds the values, their items and their text
  std::vector<Handle> tensors_;
  const tw_value *root_;
};

}  // namespace tw
