// Which micro-kernel a product runs on, and how A and B reach that kernel.
#pragma once

#include "ops/gemm/cpu/product.h"
#include "ops/gemm/weights/format.h"

namespace tw::gemm {

enum class ARoute {
  InPlace,
  // A is transposed a few strips at a time, again for each block of B.
  Transposed,
  Staged,   // whole rows are converted or padded, once for all blocks of B
  Patches,  // each row is a patch of an image
};

enum class BRoute {
  Prepacked,
  // B is packed into panels a block at a time.
  Packed,
  RowsInPlace,
  ColumnsInPlace,  // for a dot kernel
};

// The route decides how sums are rounded, and so must not depend on the number of threads.
struct Route {
  const Kernel &kernel;
  ARoute a;
  BRoute b;
};

Route choose_route(const Product &product, const InstructionSet &set);

}  // namespace tw::gemm
