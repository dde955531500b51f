#include "ops/gemm/cpu/panels.h"

namespace tw::gemm {

void pack_panels(const Kernel &kernel, const std::byte *source, int64_t item_size,
                 int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                 std::byte *packed) {
  const int64_t column_bytes = round_up(rows, kernel.b_group) * item_size;
  // Contiguous rows are read across all panels, a few at a time, which suits the hardware
  // prefetcher.
  constexpr int64_t kBandRows = 8;  // a multiple of every group
  const int64_t band =
      column_stride == item_size && columns > kernel.panel_columns ? kBandRows : rows;
  for (int64_t row = 0; row < rows; row += band) {
    for (int64_t column = 0; column < columns; column += kernel.panel_columns) {
      const int64_t width = std::min(kernel.panel_columns, columns - column);
      kernel.pack(source + row * row_stride + column * column_stride, row_stride, column_stride,
                  std::min(band, rows - row), width,
                  packed + column * column_bytes + row * round_up(width, kernel.lanes) * item_size);
    }
  }
}

int64_t PanelSource::scratch_bytes(const Product &product, const Route &route, const Plan &plan) {
  const int64_t columns = route.b == BRoute::Packed        ? plan.block_columns
                          : route.b == BRoute::RowsInPlace ? route.kernel.lanes
                                                           : 0;
  return packed_bytes(route.kernel, product.b.item_size, plan.block_depth, columns);
}

std::array<Panels, 2> PanelSource::block(const std::byte *b, Range columns, Range depth) {
  const Matrices &matrix = product_.b;
  const std::byte *const corner =
      b + depth.begin * matrix.row_stride + columns.begin * matrix.column_stride;
  switch (route_) {
    case BRoute::Packed: return pack(b, columns, depth);
    case BRoute::ColumnsInPlace: return {{{columns, corner, 0, matrix.column_stride, 0}, {}}};
    case BRoute::RowsInPlace: {
      // The kernel reads whole vectors, so the columns of a final partial vector are packed.
      const int64_t edge = columns.end - columns.size() % kernel_.lanes;
      return {{{{columns.begin, edge},
                corner,
                matrix.row_stride,
                kernel_.panel_columns * matrix.item_size,
                0},
               edge < columns.end ? pack(b, {edge, columns.end}, depth)[1] : Panels{}}};
    }
    case BRoute::Prepacked: break;
  }
  const int64_t column_bytes = round_up(product_.k, kernel_.b_group) * matrix.item_size;
  auto block = within_packed(b + columns.begin * column_bytes, product_.k, columns, depth.begin);
  for (Panels &panels : block) {
    const int64_t step = panels.row_stride / kernel_.b_group;
    if (depth.end < product_.k) {
      panels.next_offset = depth.size() * step;
    } else if (columns.end < product_.n) {
      panels.next_offset = columns.size() * column_bytes - depth.begin * step;
    }
  }
  return block;
}

std::array<Panels, 2> PanelSource::within_packed(const std::byte *panels, int64_t rows,
                                                 Range columns, int64_t first_row) const {
  const int64_t size = product_.b.item_size, column_bytes = round_up(rows, kernel_.b_group) * size;
  const auto run = [&](Range within, int64_t width) {
    return Panels{within,
                  panels + (within.begin - columns.begin) * column_bytes + first_row * width * size,
                  kernel_.b_group * width * size, width * column_bytes, 0};
  };
  const int64_t left = columns.size() % kernel_.panel_columns, edge = columns.end - left;
  return {run({columns.begin, edge}, kernel_.panel_columns),
          run({edge, columns.end}, round_up(left, kernel_.lanes))};
}

std::array<Panels, 2> PanelSource::pack(const std::byte *b, Range columns, Range depth) {
  if (held_ != b || held_columns_ != columns || held_depth_ != depth) {
    const Matrices &matrix = product_.b;
    pack_panels(kernel_, b + depth.begin * matrix.row_stride + columns.begin * matrix.column_stride,
                matrix.item_size, matrix.row_stride, matrix.column_stride, depth.size(),
                columns.size(), packed_);
    held_ = b;
    held_columns_ = columns;
    held_depth_ = depth;
  }
  return within_packed(packed_, depth.size(), columns, 0);
}

}  // namespace tw::gemm
