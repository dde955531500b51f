// Brings blocks of B to the micro-kernel: in place, or packed into panels.
#pragma once

#include <array>

#include "ops/gemm/cpu/plan.h"

namespace tw::gemm {

// Lays a matrix out as panels of kernel.panel_columns, one after another. The last panel is only as
// wide as its vectors need. `packed` has packed_bytes(), and should start on a cache line.
void pack_panels(const Kernel &kernel, const std::byte *source, int64_t item_size,
                 int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                 std::byte *packed);

inline int64_t packed_bytes(const Kernel &kernel, int64_t item_size, int64_t rows,
                            int64_t columns) {
  return round_up(rows, kernel.b_group) * round_up(columns, kernel.lanes) * item_size;
}

// Columns that one call of the kernel can cover, with the fields of a Strip.
struct Panels {
  Range columns;
  const std::byte *data;
  int64_t row_stride, panel_stride;
  int64_t next_offset;  // to the block that is needed next, if that is worth fetching
};

// Each thread has its own.
class PanelSource {
 public:
  static int64_t scratch_bytes(const Product &product, const Route &route, const Plan &plan);
  PanelSource(const Product &product, const Route &route, std::byte *scratch)
      : product_(product), kernel_(route.kernel), route_(route.b), packed_(scratch) {}

  // A block of the matrix at `b`: its body, and the narrow edge. Either may have no columns.
  std::array<Panels, 2> block(const std::byte *b, Range columns, Range depth);

 private:
  std::array<Panels, 2> within_packed(const std::byte *panels, int64_t rows, Range columns,
                                      int64_t first_row) const;
  std::array<Panels, 2> pack(const std::byte *b, Range columns, Range depth);

  const Product &product_;
  const Kernel &kernel_;
  const BRoute route_;
  std::byte *const packed_;
  // What `packed_` holds, which the next rows or the next product may want too.
  const std::byte *held_ = nullptr;
  Range held_columns_, held_depth_;
};

}  // namespace tw::gemm
