// Decides which tensors of a .pt share a storage.
#pragma once

#include <span>
#include <vector>

#include "writer/output.h"

namespace tw {

struct Placement {
  size_t storage;
  int64_t offset;  // in elements
  Dims strides;
};

struct StoragePlan {
  // Each storage holds its tensor's elements in C order. The storages are in the order of first
  // use.
  std::vector<Outgoing> storages;
  std::vector<Placement> placements;  // one for each tensor
};

// A tensor whose elements all lie within another tensor that has no gaps becomes a view of that
// tensor. Identical views share one copy. Every other tensor is written alone, so that the file
// holds only the elements that were given.
StoragePlan plan_storages(std::span<const Outgoing> tensors);

}  // namespace tw
