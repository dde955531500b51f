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
  std::vector<Outgoing> storages;  // each is these elements in C order; in the order of first use
  std::vector<Placement> placements;  // one for each tensor
};

// A tensor whose elements all belong to another one, which has no gaps, becomes a view of that, and
// tensors that are the same view share a copy. All others are written alone, so that nothing is
// written but the elements that were given.
StoragePlan plan_storages(std::span<const Outgoing> tensors);

}  // namespace tw
