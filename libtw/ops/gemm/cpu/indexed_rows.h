// A copy of only the indexed rows of a matrix that the driver can't use in place.
#pragma once

#include <vector>

#include "core/buffer.h"
#include "ops/gemm/cpu/indices.h"

namespace tw::gemm {

class IndexedRows {
 public:
  // Copies each row that `indices` names once, as `dtype`. `matrix` and `indices` are then changed
  // to refer to the copy.
  IndexedRows(View &matrix, Indices &indices, tw_dtype dtype);

  // Writes the copy over the rows that it came from.
  void write_back() const;

 private:
  const View original_;
  std::vector<int64_t> sources_, renumbered_;
  HostBuffer copy_;
};

}  // namespace tw::gemm
