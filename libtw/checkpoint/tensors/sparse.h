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

// Finds a layout by torch's name for it, such as "torch.sparse_csr". Returns null if there is none.
const SparseLayout *sparse_layout(std::string_view name);

// `parts` holds the index tensors (first the compressed one, if the layout has two) and then the
// values. Their shapes are checked at once, and the indices when the tensor is read.
Leaf densified(const SparseLayout &layout, const Dims &shape, std::span<const Leaf *const> parts,
               const Document &document);

}  // namespace tw
