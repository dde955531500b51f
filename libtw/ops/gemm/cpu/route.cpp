#include "ops/gemm/cpu/route.h"

#include <algorithm>

namespace tw::gemm {
namespace {

// Packing an element of B takes about as long as multiplying it by this many rows of A. With fewer
// rows, reading B in place is faster.
constexpr int64_t kFewRows = 24;
// A dot kernel ends each element of C with a sum across the lanes of a vector. Those sums cost less
// than packing B as long as K is at least this many times the number of rows.
constexpr int64_t kDepthPerDotRow = 16;

BRoute route_b(const Product &product, const Kernel &panels) {
  const Matrices &b = product.b;
  if (product.b_is_packed) return BRoute::Prepacked;
  if (b.row_stride == b.item_size && product.k >= kMinDotDepth) {
    // The dot kernel multiplies one element in each lane and the panel kernel `a_group`, so the dot
    // kernel wins only on proportionally fewer rows. It also wins if B fills few of a panel's
    // lanes.
    const bool few_rows =
        product.m * panels.a_group <= std::min(kFewRows, product.k / kDepthPerDotRow);
    if (few_rows || product.m == 1 || 4 * product.n * panels.a_group <= panels.lanes) {
      return BRoute::ColumnsInPlace;
    }
  }
  if (b.column_stride == b.item_size && panels.b_group == 1) {
    const bool is_a_panel = b.row_stride > 0 && b.row_stride <= panels.panel_columns * b.item_size;
    if (product.m <= kFewRows || is_a_panel) return BRoute::RowsInPlace;
  }
  return BRoute::Packed;
}

ARoute route_a(const Product &product, const Kernel &kernel) {
  const Matrices &a = product.a;
  if (product.patches) return ARoute::Patches;
  if (a.dtype != kernel.a_dtype || kernel.stage || kernel.needs_padded_a ||
      product.k % kernel.a_group != 0) {
    return ARoute::Staged;
  }
  return a.column_stride == a.item_size || product.k <= 1 ? ARoute::InPlace : ARoute::Transposed;
}

}  // namespace

Route choose_route(const Product &product, const InstructionSet &set) {
  const auto [panels, dots] = find_kernels(set, product.b.dtype, product.a.dtype);
  const ARoute a = route_a(product, panels);
  const BRoute b = route_b(product, panels);
  if (b != BRoute::ColumnsInPlace) return {panels, a, b};
  if (a == ARoute::Transposed) return {panels, a, BRoute::Packed};
  return {dots, route_a(product, dots), b};
}

}  // namespace tw::gemm
