// Sparse tensors, read as dense ones.
#pragma once

#include <span>
#include <string_view>

#include "checkpoint/document/document.h"

namespace tw {

struct SparseLayout {
  const char *name;
  bool compressed, by_column, blocked;
};

// By torch's name for it, such as "torch.sparse_csr", or null.
const SparseLayout *sparse_layout(std::string_view name);

// `parts` are the indices, compressed and plain if the layout has both, and then the values. Their
// shapes are checked now, and the indices when the tensor is read.
Leaf densified(const SparseLayout &layout, const Dims &shape, std::span<const Leaf *const> parts,
               const Document &document);

}  // namespace tw
