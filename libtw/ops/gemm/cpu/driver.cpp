// A task is three nested loops over blocks: over rows outermost, then columns, then K (the depth).
// A block of B stays in the L2 cache while it is multiplied by each strip of A, a strip being the
// few rows of one micro-kernel call. Partial sums stay in the thread's scratch memory until the
// last block of K, so C is visited once.
//
// Each thread stages its own rows and packs its own blocks, and each element of C belongs to one
// task. So threads share nothing that changes, and never wait for each other.
#include "ops/gemm/cpu/driver.h"

#include <cmath>

#include "backend/cpu/thread_pool.h"
#include "core/dtype.h"
#include "ops/gemm/cpu/direct.h"
#include "ops/gemm/cpu/panels.h"
#include "ops/gemm/cpu/quantized/driver.h"
#include "ops/gemm/cpu/rows.h"
#include "ops/gemm/cpu/slabs.h"

namespace tw::gemm {
namespace {

// The offsets of a thread's buffers in its scratch memory. The packed panels of B come first.
struct Buffers {
  int64_t sums_stride, rows, sums, list, end;

  Buffers(const Product &product, const Route &route, const Plan &plan)
      : sums_stride(whole_lines(plan.block_columns * info(route.kernel.sum_dtype).size)),
        rows(whole_lines(PanelSource::scratch_bytes(product, route, plan))),
        sums(rows + whole_lines(RowSource::scratch_bytes(product, route, plan))),
        list(sums + sums_stride *
                        (plan.block_depth < product.k ? plan.block_rows : route.kernel.strip_rows)),
        end(list + (product.scatter ? plan.block_rows * int64_t{sizeof(int64_t)} : 0)) {}
};

// What follows the sums of a product, in its cheapest form.
struct Finishing {
  tw_activation activation;
  std::optional<Clamp> clamp;
  // Whether the residual stands in for the partial sums of the first block of K, at no cost.
  bool starts_from_residual;
  // Whether the micro-kernel can store straight into C, where an activation is then applied.
  bool stores_in_c;
  // Whether C's old value stands in for the partial sums wherever the micro-kernel stores into C.
  bool starts_from_c;

  Finishing(const Product &product, const Kernel &kernel, const Plan &plan)
      : activation(product.activation) {
    Clamp bounds = {product.low, product.high};
    if (activation == TW_RELU) {
      activation = TW_ACTIVATION_NONE;
      bounds.low = std::max(bounds.low, 0.0);
    }
    if (bounds.low != -INFINITY || bounds.high != INFINITY) clamp = bounds;
    const bool is_unscaled = !kernel.stage && product.alpha == 1 && !product.scatter;
    const bool has_residual = product.residual.data != nullptr;
    starts_from_residual = has_residual && is_unscaled && product.n % kernel.lanes == 0;
    const bool needs_no_finish =
        activation == TW_ACTIVATION_NONE ? !clamp || kernel.clamps : !clamp && kernel.activate;
    starts_from_c = product.beta == 1 && !has_residual && product.k <= plan.block_depth;
    stores_in_c = is_unscaled && product.c.dtype == kernel.sum_dtype &&
                  (product.beta == 0 || starts_from_c) && has_residual == starts_from_residual &&
                  needs_no_finish;
  }
};

// One thread's share of a product.
class Worker {
 public:
  Worker(const Product &product, const Route &route, const Plan &plan, const Buffers &buffers,
         std::byte *scratch)
      : product_(product),
        kernel_(route.kernel),
        plan_(plan),
        panels_(product, route, scratch),
        rows_(product, route, plan, scratch + buffers.rows),
        sums_(scratch + buffers.sums),
        list_(reinterpret_cast<int64_t *>(scratch + buffers.list)),
        sums_stride_(buffers.sums_stride),
        sum_size_(info(kernel_.sum_dtype).size),
        finishing_(product, kernel_, plan) {
    const tw_dtype wide = sum_dtype(product.c.dtype);
    if (product.c.dtype != wide) narrow_.emplace(wide, product.c.dtype);
  }

  void run(int64_t task, const Destinations &destinations) {
    const int64_t parts = plan_.row_parts * plan_.column_parts, part = task % parts;
    const bool shares_rows = plan_.shares_rows;
    const int64_t row_part = shares_rows ? part / plan_.column_parts : part % plan_.row_parts;
    const int64_t column_part = shares_rows ? part % plan_.column_parts : part / plan_.row_parts;
    const Range columns =
        Range{0, product_.n}.part(column_part, plan_.column_parts, plan_.task_unit);

    const int64_t first = task / parts * plan_.task_batches;
    for (int64_t i = first; i < std::min(first + plan_.task_batches, plan_.batches); ++i) {
      a_ = batch_start(product_.a, product_.batch, i);
      b_ = batch_start(product_.b, product_.batch, i);
      bias_ = batch_start(product_.bias, product_.batch, i);
      c_ = batch_start(product_.c, product_.batch, i);
      if (product_.residual.data) residual_ = batch_start(product_.residual, product_.batch, i);
      if (product_.scatter) {
        run_scattered(destinations.part(row_part), columns);
      } else {
        run_rows(Range{0, product_.m}.part(row_part, plan_.row_parts, kernel_.strip_rows), columns);
      }
    }
  }

 private:
  void run_rows(Range rows, Range columns) {
    const int64_t blocks = ceil_div(rows.size(), plan_.block_rows);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range within = rows.part(block, blocks, kernel_.strip_rows);
      run_row_block({within.begin, within.size()}, columns);
    }
  }

  // The task owns the rows `owned` of C, and adds to them in the order of the product's rows.
  void run_scattered(Range owned, Range columns) {
    for (int64_t row = 0; row < product_.m;) {
      int64_t count = 0;
      for (; row < product_.m && count < plan_.block_rows; ++row) {
        const int64_t destination = product_.scatter.rows[row];
        list_[count] = row;
        count += (destination >= owned.begin) & (destination < owned.end);
      }
      if (count > 0) run_row_block({list_[0], count, list_}, columns);
    }
  }

  void run_row_block(const RowBlock &rows, Range columns) {
    rows_.start(a_, rows);
    const int64_t blocks = ceil_div(columns.size(), plan_.block_columns);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range within = columns.part(block, blocks, plan_.block_unit);
      Range depth;
      do {
        depth = {depth.end, std::min(depth.end + plan_.block_depth, product_.k)};
        multiply_block(rows, within, depth);
      } while (depth.end < product_.k);
    }
  }

  void multiply_block(const RowBlock &rows, Range columns, Range depth) {
    const std::array<Panels, 2> block = panels_.block(b_, columns, depth);
    const bool is_first = depth.begin == 0, is_last = depth.end == product_.k;
    // The strips are of nearly equal height, since a very short strip can't keep the FMA units
    // busy.
    const int64_t strips = ceil_div(rows.count, kernel_.strip_rows);
    const int64_t short_rows = rows.count / strips, tall_strips = rows.count % strips;
    const int64_t panel_rows = ceil_div(depth.size(), kernel_.b_group);

    Strip strip;
    strip.depth = depth.size();
    strip.b_is_streamed = plan_.streams_b;
    strip.partial_stride = finishing_.starts_from_c ? product_.c.row_stride
                           : is_first               ? product_.residual.row_stride
                                                    : sums_stride_;
    strip.bias_stride = product_.bias.row_stride;
    for (int64_t index = 0, first = 0; index < strips; ++index, first += strip.rows) {
      strip.rows = short_rows + (index < tall_strips);
      rows_.point(strip, first, depth);
      strip.next_c.bytes = 0;
      if (is_last && product_.scatter) point_at_next_results(strip, rows, first, columns);
      std::byte *const strip_sums = sums_ + (is_first && is_last ? 0 : first * sums_stride_);

      for (const Panels &panels : block) {
        strip.columns = panels.columns.size();
        if (strip.columns == 0) continue;
        strip.b = panels.data;
        strip.b_row_stride = panels.row_stride;
        strip.b_panel_stride = panels.panel_stride;
        // Each strip prefetches its share of the next block of B.
        strip.next_b_step =
            panels.next_offset && plan_.fetches_b ? ceil_div(panels.row_stride, strips) : 0;
        strip.next_b_offset = panels.next_offset + index * panel_rows * strip.next_b_step;

        std::byte *const sums = strip_sums + (panels.columns.begin - columns.begin) * sum_size_;
        const bool stores =
            is_last && finishing_.stores_in_c && (strip.columns & (kernel_.lanes - 1)) == 0;
        strip.partial = is_first ? nullptr : sums;
        if (is_first && finishing_.starts_from_residual) {
          strip.partial = residual_at(rows[first], panels.columns.begin);
        }
        strip.out = stores ? c_at(rows[first], panels.columns.begin) : sums;
        if (stores && finishing_.starts_from_c) strip.partial = strip.out;
        strip.out_stride = stores ? product_.c.row_stride : sums_stride_;
        strip.bias = stores ? bias_at(rows[first], panels.columns.begin) : nullptr;
        strip.clamp = stores ? clamp() : nullptr;
        kernel_.multiply(strip);
        if (is_last && !stores) finish(rows, {first, first + strip.rows}, panels.columns, sums);
        if (stores && finishing_.activation != TW_ACTIVATION_NONE) activate(strip);
      }
    }
  }

  void activate(const Strip &strip) const {
    const int64_t vectors = strip.columns / kernel_.lanes;
    for (int64_t i = 0; i < strip.rows; ++i) {
      kernel_.activate(finishing_.activation, strip.out + i * strip.out_stride, vectors);
    }
  }

  void finish(const RowBlock &rows, Range strip, Range columns, std::byte *sums) const {
    Epilogue epilogue;
    epilogue.rows = strip.size();
    epilogue.columns = columns.size();
    epilogue.sums = sums;
    epilogue.sums_stride = sums_stride_;
    for (int64_t i = 0; i < strip.size(); ++i) {
      const int64_t row = rows[strip.begin + i];
      epilogue.c[i] = narrow_ ? sums + i * sums_stride_ : c_at(row, columns.begin);
      epilogue.bias[i] = bias_at(row, columns.begin);
      epilogue.residual[i] =
          finishing_.starts_from_residual ? nullptr : residual_at(row, columns.begin);
    }
    epilogue.alpha = product_.alpha;
    epilogue.beta = product_.beta;
    epilogue.activation = finishing_.activation;
    epilogue.clamp = clamp();
    epilogue.adds = static_cast<bool>(product_.scatter);
    epilogue.corrections = kernel_.stage ? rows_.corrections() + strip.begin : nullptr;
    kernel_.finish(epilogue);
    for (int64_t i = 0; narrow_ && i < strip.size(); ++i) {
      (*narrow_)(epilogue.c[i], c_at(rows[strip.begin + i], columns.begin), columns.size());
    }
  }

  void point_at_next_results(Strip &strip, const RowBlock &rows, int64_t first,
                             Range columns) const {
    for (int64_t i = 0; i < strip.rows; ++i) {
      const int64_t row = rows[std::min(first + strip.rows + i, rows.count - 1)];
      strip.next_c.rows[i] = c_at(row, columns.begin);
    }
    strip.next_c.bytes = columns.size() * product_.c.item_size;
  }

  std::byte *c_at(int64_t row, int64_t column) const {
    return c_ + product_.scatter[row] * product_.c.row_stride + column * product_.c.item_size;
  }
  const std::byte *bias_at(int64_t row, int64_t column) const {
    return bias_ ? bias_ + row * product_.bias.row_stride + column * sum_size_ : nullptr;
  }
  const std::byte *residual_at(int64_t row, int64_t column) const {
    return residual_ ? residual_ + row * product_.residual.row_stride + column * sum_size_
                     : nullptr;
  }
  const Clamp *clamp() const { return finishing_.clamp ? &*finishing_.clamp : nullptr; }

  const Product &product_;
  const Kernel &kernel_;
  const Plan &plan_;
  PanelSource panels_;
  RowSource rows_;
  std::byte *const sums_;
  int64_t *const list_;
  const int64_t sums_stride_, sum_size_;
  const Finishing finishing_;
  std::optional<Converter> narrow_;
  const std::byte *a_ = nullptr, *b_ = nullptr, *bias_ = nullptr, *residual_ = nullptr;
  std::byte *c_ = nullptr;
};

void run_in_blocks(const Product &product, const InstructionSet &set, int max_threads) {
  const Route route = choose_route(product, set);
  const Plan plan = make_plan(product, route, l2_cache_bytes(), threads_allowed(max_threads));
  const Buffers buffers(product, route, plan);
  const Destinations destinations(product.scatter, plan.row_parts);
  share_tasks(plan.tasks(), plan.threads, buffers.end, [&](Tasks &tasks, std::byte *scratch) {
    Worker worker(product, route, plan, buffers, scratch);
    while (const std::optional<int64_t> task = tasks.next()) worker.run(*task, destinations);
  });
}

}  // namespace

void run_product(const Product &product, const InstructionSet &set, int max_threads) {
  if (product.quantized_b) return quantized::run_product(product, set, max_threads);
  if (run_if_direct(product, set, max_threads)) return;
  if (run_if_in_slabs(product, set, max_threads, run_in_blocks)) return;
  run_in_blocks(product, set, max_threads);
}

}  // namespace tw::gemm
