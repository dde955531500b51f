// Brings blocks of B to the micro-kernel: in place, or packed into panels.
#pragma once

#include <array>

#include "ops/gemm/cpu/plan.h"

namespace tw::gemm {

// Packs a matrix into consecutive panels of kernel.panel_columns. The last panel is only as wide as
// its vectors need. `packed` must have room for packed_bytes(), and should start on a cache line.
void pack_panels(const Kernel &kernel, const std::byte *source, int64_t item_size,
                 int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                 std::byte *packed);

inline int64_t packed_bytes(const Kernel &kernel, int64_t item_size, int64_t rows,
                            int64_t columns) {
  return round_up(rows, kernel.b_group) * round_up(columns, kernel.lanes) * item_size;
}

// A range of B's columns that one call of the micro-kernel can cover. The other fields go into a
// Strip.
struct Panels {
  Range columns;
  const std::byte *data;
  int64_t row_stride, panel_stride;
  int64_t next_offset;  // the offset of the next block, or 0 if that is not worth prefetching
};

// Supplies blocks of B. Each thread has its own PanelSource.
class PanelSource {
 public:
  static int64_t scratch_bytes(const Product &product, const Route &route, const Plan &plan);
  PanelSource(const Product &product, const Route &route, std::byte *scratch)
      : product_(product), kernel_(route.kernel), route_(route.b), packed_(scratch) {}

  // Returns a block of the matrix at `b` in two parts: its full panels and its narrow edge. Either
  // part may have no columns.
  std::array<Panels, 2> block(const std::byte *b, Range columns, Range depth);

 private:
  std::array<Panels, 2> within_packed(const std::byte *panels, int64_t rows, Range columns,
                                      int64_t first_row) const;
  std::array<Panels, 2> pack(const std::byte *b, Range columns, Range depth);

  const Product &product_;
  const Kernel &kernel_;
  const BRoute route_;
  std::byte *const packed_;
  // The block that `packed_` holds. The next rows or the next product of the batch may reuse it.
  const std::byte *held_ = nullptr;
  Range held_columns_, held_depth_;
};

}  // namespace tw::gemm
