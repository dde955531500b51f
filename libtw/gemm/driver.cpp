// From the outside in: a task's columns go by in blocks, and the depth in blocks; that block of B
// is packed, unless it already is, and stays in the second-level cache; strips of A pass over it,
// one tile of C for each of its panels.
//
// A is read where it lies if its rows are contiguous, and each thread packs its own blocks of B. So
// threads share nothing that changes, and never wait for each other.
#include "gemm/driver.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/thread_pool.h"
#include "gemm/plan.h"

namespace tw::gemm {
namespace {

// Strips of A that are packed together, when they must be: enough to use whole cache lines of a
// transposed A.
constexpr int64_t kStripsPerPack = 16;

// Each thread's own, kept from call to call.
template <class T>
T *scratch(int64_t count) {
  thread_local Bytes memory;
  const int64_t size = count * int64_t{sizeof(T)};
  if (memory.size < size) memory = allocate(size);
  return reinterpret_cast<T *>(memory.data);
}

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// Part `index` of `parts` nearly equal ones, in whole `unit`s but for the last.
Range part_of(int64_t total, int64_t unit, int64_t parts, int64_t index) {
  if (parts == 1) return {0, total};
  const int64_t units = ceil_div(total, unit);
  const auto edge = [&](int64_t i) { return i * (units / parts) + std::min(i, units % parts); };
  return {edge(index) * unit, std::min(edge(index + 1) * unit, total)};
}

template <class T>
T *batch_start(const Matrices<T> &operand, const Dims &batch, int64_t index) {
  int64_t offset = 0;
  for (int dim = batch.size() - 1; dim >= 0; index /= batch[dim--]) {
    offset += index % batch[dim] * operand.batch_strides[dim];
  }
  return operand.data + offset;
}

template <class T>
bool must_pack_a(const Product<T> &product) {
  return product.a.column_stride != 1 && product.k > 1;
}

// Computes a rectangle of one product of the batch.
template <class T>
class Part {
 public:
  Part(const Product<T> &product, const Kernel<T> &kernel, const Plan &plan, int64_t index,
       Range rows)
      : product_(product),
        kernel_(kernel),
        plan_(plan),
        rows_(rows),
        strips_(ceil_div(rows.size(), kernel.tile_rows)),
        a_(batch_start(product.a, product.batch, index)),
        b_(batch_start(product.b, product.batch, index)),
        bias_(batch_start(product.bias, product.batch, index)),
        c_(batch_start(product.c, product.batch, index)),
        packs_a_(must_pack_a(product)) {
    const int64_t b_size = product.b_is_packed ? 0 : plan.block_depth * plan.block_columns;
    const int64_t a_size =
        packs_a_ ? packed_size(kernel, kStripsPerPack * kernel.tile_rows, plan.block_depth) : 0;
    b_buffer_ = scratch<T>(b_size + a_size);
    a_buffer_ = b_buffer_ + b_size;
  }

  void run(Range columns) {
    const int64_t blocks = ceil_div(columns.size(), plan_.block_columns);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range within = part_of(columns.size(), kernel_.tile_columns, blocks, block);
      int64_t k = 0;
      do {
        const Range depth{k, std::min(k + plan_.block_depth, product_.k)};
        multiply_block({columns.begin + within.begin, columns.begin + within.end}, depth);
        k = depth.end;
      } while (k < product_.k);
    }
  }

 private:
  void multiply_block(Range columns, Range depth) {
    const Matrices<const T> &a = product_.a, &b = product_.b;
    if (!product_.b_is_packed) {
      pack_panels(kernel_, b_ + depth.begin * b.row_stride + columns.begin * b.column_stride,
                  b.row_stride, b.column_stride, depth.size(), columns.size(), b_buffer_);
    }
    const bool last = depth.end == product_.k;
    Tile<T> tile{};
    tile.depth = depth.size();
    tile.a_stride = packs_a_ ? packed_size(kernel_, 1, depth.size()) : a.row_stride;
    tile.c_stride = product_.c.row_stride;
    tile.bias_stride = product_.bias.row_stride;
    tile.alpha = product_.alpha;
    tile.beta = depth.begin == 0 ? product_.beta : 1;
    tile.activation = last ? product_.activation : TW_ACTIVATION_NONE;
    // Each strip fetches its share of the next block of weights. A lone strip reads them in order,
    // which the hardware foresees better.
    tile.next_b_step = ceil_div(kernel_.tile_columns * int64_t{sizeof(T)}, strips_);

    // Strips are nearly equal, since a very short one can't keep the multipliers busy.
    const int64_t short_rows = rows_.size() / strips_, tall_strips = rows_.size() % strips_;
    for (int64_t strip = 0, row = rows_.begin; strip < strips_; ++strip, row += tile.rows) {
      const T *a_rows = a_ + row * a.row_stride + depth.begin * a.column_stride;
      if (!packs_a_) {
        tile.a = a_rows;
      } else if (strip % kStripsPerPack == 0) {
        kernel_.pack(a_rows, a.row_stride, a.column_stride,
                     std::min(kStripsPerPack * kernel_.tile_rows, rows_.end - row), depth.size(),
                     a_buffer_);
        tile.a = a_buffer_;
      } else {
        tile.a += tile.rows * tile.a_stride;
      }
      tile.rows = short_rows + (strip < tall_strips);

      for (int64_t column = columns.begin; column < columns.end; column += kernel_.tile_columns) {
        tile.columns = std::min(kernel_.tile_columns, columns.end - column);
        tile.c = c_ + row * tile.c_stride + column;
        tile.bias = last && bias_ ? bias_ + row * tile.bias_stride + column : nullptr;
        if (product_.b_is_packed) {
          tile.b = packed_panel(column, depth.begin);
          const T *next =
              last ? packed_panel(column + columns.size(), 0) : packed_panel(column, depth.end);
          tile.next_b = next && strips_ > 1 ? reinterpret_cast<uintptr_t>(next) +
                                                  strip * tile.depth * tile.next_b_step
                                            : 0;
        } else {
          tile.b = b_buffer_ + (column - columns.begin) * tile.depth;
        }
        const bool fetches_a =
            !packs_a_ && strip + 1 < strips_ && column + tile.columns == columns.end;
        tile.next_a_offset = fetches_a ? tile.rows * tile.a_stride * int64_t{sizeof(T)} : 0;
        kernel_.multiply(tile);
      }
    }
  }

  // Row `k` of the panel at `column`, or null past the last panel.
  const T *packed_panel(int64_t column, int64_t k) const {
    if (column >= product_.n) return nullptr;
    const int64_t left = product_.n - column;
    const int64_t width =
        left < kernel_.tile_columns ? packed_size(kernel_, 1, left) : kernel_.tile_columns;
    return b_ + column * product_.k + k * width;
  }

  const Product<T> &product_;
  const Kernel<T> &kernel_;
  const Plan &plan_;
  const Range rows_;
  const int64_t strips_;
  const T *const a_, *const b_, *const bias_;
  T *const c_;
  const bool packs_a_;
  T *a_buffer_, *b_buffer_;
};

}  // namespace

template <class T>
void pack_panels(const Kernel<T> &kernel, const T *source, int64_t row_stride,
                 int64_t column_stride, int64_t rows, int64_t columns, T *packed) {
  for (int64_t column = 0; column < columns; column += kernel.tile_columns) {
    kernel.pack(source + column * column_stride, row_stride, column_stride, rows,
                std::min(kernel.tile_columns, columns - column), packed + column * rows);
  }
}

template <class T>
void run_product(const Product<T> &product, const Kernel<T> &kernel, int max_threads) {
  int64_t batches = 1;
  for (const int64_t size : product.batch) batches *= size;
  const Plan plan = make_plan(
      {product.m, product.n, product.k, batches, sizeof(T), kernel.tile_rows, kernel.tile_columns,
       must_pack_a(product), product.b_is_packed, l2_cache_bytes(), threads_allowed(max_threads)});
  const int64_t parts = plan.row_parts * plan.column_parts;
  parallel_for(ceil_div(batches, plan.task_batches) * parts, plan.threads, [&](int64_t task) {
    const Range rows = part_of(product.m, kernel.tile_rows, plan.row_parts, task % plan.row_parts);
    const Range columns =
        part_of(product.n, kernel.tile_columns, plan.column_parts, task % parts / plan.row_parts);
    const int64_t first = task / parts * plan.task_batches;
    for (int64_t index = first; index < std::min(first + plan.task_batches, batches); ++index) {
      Part<T>(product, kernel, plan, index, rows).run(columns);
    }
  });
}

template void pack_panels(const Kernel<float> &, const float *, int64_t, int64_t, int64_t, int64_t,
                          float *);
template void pack_panels(const Kernel<double> &, const double *, int64_t, int64_t, int64_t,
                          int64_t, double *);
template void run_product(const Product<float> &, const Kernel<float> &, int);
template void run_product(const Product<double> &, const Kernel<double> &, int);

}  // namespace tw::gemm
