// Decides which tensors of a checkpoint's whole value are left out, and owns the memory of the
// others.
#pragma once

#include <unordered_map>

#include "checkpoint/checkpoint.h"
#include "checkpoint/tensors/expansion.h"

namespace tw {

class WalkTensors {
 public:
  // Reports each unreadable tensor to `skip`, or throws if `skip` is empty. Then reads all named
  // tensors into memory of their own, unless `flags` has TW_TREE_LAZY.
  WalkTensors(const Checkpoint &checkpoint, uint64_t flags, const Skip &skip);

  bool in_parts(const Leaf &leaf) const { return (flags_ & TW_TREE_PARTS) && leaf.parts.present(); }
  bool as_object(const Leaf &leaf) const {
    return (flags_ & TW_TREE_WRAPPERS) && leaf.wrapper.present();
  }
  bool is_left_out(const Leaf &leaf) const {
    return (!leaf.problem.empty() && !in_parts(leaf) && !as_object(leaf)) ||
           damaged_.contains(&leaf);
  }

  // The tensor as it lies in the file, labelled with its first name.
  Tensor in_file(const Leaf &leaf) const;

  struct Owned {
    Bytes bytes;
    std::shared_ptr<Storage> storage;
    uint32_t id = 0;  // the id that the walk gave the storage's value, or 0
  };

  // The copy of a tensor's storage, which all tensors that share the storage get.
  Owned &owned(const Leaf &leaf);

 private:
  bool is_dense(const Leaf &leaf) const { return leaf.problem.empty() && !in_parts(leaf); }
  void skip_unreadable(const Skip &skip);
  void read_named();
  // Adds an entry for the leaf's storage and returns it. Returns null if the entry already exists.
  Owned *reserve(const Leaf &leaf);

  const Checkpoint &checkpoint_;
  const uint64_t flags_;
  Expansion expansion_;
  std::unordered_map<const Leaf *, size_t> first_name_;
  std::unordered_map<const Leaf *, std::string> damaged_;
  std::unordered_map<const Storage *, Owned> owned_;
};

}  // namespace tw
