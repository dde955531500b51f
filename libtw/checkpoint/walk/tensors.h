// The tensors of a checkpoint's whole value: which are left out, and the memory of the others.
#pragma once

#include <unordered_map>

#include "checkpoint/checkpoint.h"
#include "checkpoint/tensors/expansion.h"

namespace tw {

class WalkTensors {
 public:
  // Tells `skip` of the tensors that can't be read, or throws without it. Then, unless `flags` has
  // TW_TREE_LAZY, it reads all named tensors into memory of their own.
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
    uint32_t id = 0;  // for the walk to note its value in
  };

  // The copy of a tensor's storage, which all tensors that share the storage get.
  Owned &owned(const Leaf &leaf);

 private:
  bool is_dense(const Leaf &leaf) const { return leaf.problem.empty() && !in_parts(leaf); }
  void skip_unreadable(const Skip &skip);
  void read_named();
  // Returns the storage's entry if it is new.
  Owned *reserve(const Leaf &leaf);

  const Checkpoint &checkpoint_;
  const uint64_t flags_;
  Expansion expansion_;
  std::unordered_map<const Leaf *, size_t> first_name_;
  std::unordered_map<const Leaf *, std::string> damaged_;
  std::unordered_map<const Storage *, Owned> owned_;
};

}  // namespace tw
