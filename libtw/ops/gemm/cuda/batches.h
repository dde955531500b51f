// Lays a batch of any rank over the two dimensions that a grid has for it.
#pragma once

#include <functional>
#include <span>

#include "core/view.h"

namespace tw::cuda {

// A kernel's view of an operand: five of its parameters. Strides are in elements, and the last two
// go with the grid's y and z.
struct Matrix {
  std::byte *data = nullptr;
  int64_t row = 0, column = 0, inner = 0, outer = 0;
};

// As much of a batch as one launch covers.
struct BatchPart {
  static constexpr size_t kMaxOperands = 4;

  std::array<Matrix, kMaxOperands> matrices;
  int64_t inner, outer;
};

// Calls `visit` for each part. The views have one rank, of at least 2, and agree in all sizes but
// the last two. A null view gives a null matrix; the first is not null.
void for_each_part(std::initializer_list<const View *> views,
                   const std::function<void(const BatchPart &)> &visit);

// The number of matrices.
int64_t batch_count(const View &view);

inline int64_t rows_of(const View &view) { return view.shape[view.ndim() - 2]; }
inline int64_t columns_of(const View &view) { return view.shape.back(); }

View transposed(View view);

}  // namespace tw::cuda
