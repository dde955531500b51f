// A task stages a block of A's rows, which then stays in the L2 cache while the weight streams past
// it once. Each chunk of the weight is decoded into the L1 cache and multiplied by every strip of
// the block, and meanwhile the next chunk is prefetched.
//
// Each thread stages its own rows, and each element of C belongs to one task. So threads never wait
// for each other, and the result is the same for any number of them.
#include "ops/gemm/cpu/quantized/driver.h"

#include <cmath>
#include <cstring>

#include "backend/cpu/convert.h"
#include "backend/cpu/thread_pool.h"
#include "ops/gemm/cpu/quantized/weight.h"
#include "ops/gemm/weights/format.h"

namespace tw::gemm::quantized {
namespace {

// With fewer rows in a block, fetching and decoding the weight would take a large share of the
// time. With more, the block's sums would crowd its rows out of the cache.
constexpr int64_t kLeastBlockRows = 48, kMostBlockRows = 144;
// Reading a byte of the weight from memory takes about as long as this many multiply-adds.
constexpr double kWorkPerByte = 6;
// Waking a worker takes about as long as this many.
constexpr double kWorkPerThread = 1 << 18;
// Staging an element of A takes about as long as decoding this many codes.
constexpr int64_t kCodesPerStagedElement = 12;
// With more tasks than threads, a thread that starts late or shares its core delays no other.
constexpr int64_t kTasksPerThread = 8;
// Each stream starts with cache misses, so one row is multiplied by long runs of the weight.
constexpr int64_t kLeastTaskBytes = 256 << 10, kGroupColumnsOfOneRow = 4096;

// How C is cut into tasks. The rows of all the products in a batch count as one matrix.
struct Plan {
  int64_t rows, panels, row_blocks, column_parts = 1;
  int threads;

  Plan(const Product &product, int max_threads) : rows(product.m) {
    const Weight &weight = *product.quantized_b;
    const Format &format = *weight.layout().format;
    for (const int64_t size : product.batch) rows *= size;
    panels = ceil_div(product.n, format.panel_columns);

    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const double work = std::max(real(rows) * real(product.n) * real(product.k + kSegmentDepth),
                                 kWorkPerByte * real(weight.byte_count()));
    threads = static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, max_threads));

    const int64_t row_bytes = (weight.layout().segments() + 1) * format.record_bytes;
    row_blocks = ceil_div(
        rows, std::clamp(l2_cache_bytes() / 2 / row_bytes, kLeastBlockRows, kMostBlockRows));
    if (threads == 1) return;
    // Threads that share a block each stage it, and threads with blocks of their own each decode
    // the whole weight. Tasks that scatter may not share a column, and so each take all the blocks.
    const int64_t most = std::max<int64_t>(rows / (2 * format.strip_rows), 1);
    int64_t teams = threads;
    while (teams > 1 && (product.scatter || threads % teams != 0 || teams > most ||
                         real(teams * teams) * real(product.n) >
                             2 * kCodesPerStagedElement * real(rows) * threads)) {
      --teams;
    }
    row_blocks = round_up(row_blocks, teams);
    const int64_t long_runs =
        rows > 1 ? kTasksPerThread : weight.byte_count() / threads / kLeastTaskBytes;
    const int64_t tasks = threads * std::clamp<int64_t>(long_runs, 1, kTasksPerThread);
    column_parts = std::min(product.scatter ? threads : ceil_div(tasks, row_blocks), panels);
  }

  int64_t block_rows() const { return ceil_div(rows, row_blocks); }
};

// The offsets of a thread's buffers in its scratch memory. The decoded numbers come first.
struct Buffers {
  int64_t expanded, sums, row_factors, copies, records, end = 0;

  Buffers(const Product &product, const Plan &plan) {
    const Layout &layout = product.quantized_b->layout();
    const Format &format = *layout.format;
    const auto take = [&](int64_t floats) {
      return std::exchange(end, end + round_up(floats * int64_t{sizeof(float)}, kCacheLine));
    };
    take(kMostStreams * decoded_count(format.panel_columns));
    expanded = take(plan.rows > 1 && format.expand ? kChunkDepth * format.panel_columns : 0);
    sums = take(plan.rows > 1 ? plan.block_rows() * kSumsStride : kGroupColumnsOfOneRow);
    row_factors = take(plan.block_rows());
    copies = take(2 * round_up(product.k, kSegmentDepth));
    records = take(plan.block_rows() * layout.segments() * format.record_bytes / 4);
  }
};

// One thread's share of a product.
class Worker {
 public:
  Worker(const Product &product, const InstructionSet &set, const Plan &plan,
         const Buffers &buffers, std::byte *scratch)
      : product_(product),
        weight_(*product.quantized_b),
        layout_(weight_.layout()),
        format_(*layout_.format),
        plan_(plan),
        finish_(find_kernels(set, TW_FLOAT32, TW_FLOAT32).panels.finish),
        segments_(layout_.segments()),
        chunks_(layout_.chunks()),
        first_chunk_(layout_.chunk(0)),
        last_chunk_(layout_.chunk(chunks_ - 1)),
        numbers_(reinterpret_cast<float *>(scratch)),
        sums_(reinterpret_cast<float *>(scratch + buffers.sums)),
        row_factors_(reinterpret_cast<float *>(scratch + buffers.row_factors)),
        copies_(reinterpret_cast<float *>(scratch + buffers.copies)),
        expanded_(scratch + buffers.expanded),
        records_(scratch + buffers.records) {
    if (product.a.dtype != TW_FLOAT32) widen_.emplace(product.a.dtype, TW_FLOAT32);
    if (product.c.dtype != TW_FLOAT32) narrow_.emplace(TW_FLOAT32, product.c.dtype);
  }

  void run(int64_t task) {
    const Range panels =
        Range{0, plan_.panels}.part(task % plan_.column_parts, plan_.column_parts, 1);
    const int64_t first = task / plan_.column_parts;
    const int64_t end = product_.scatter ? plan_.row_blocks : first + 1;
    const int64_t width = format_.panel_columns;
    const int64_t group = (plan_.rows > 1 ? kGroupColumns : kGroupColumnsOfOneRow) / width;
    for (int64_t block = first; block < end; ++block) {
      const Range rows = Range{0, plan_.rows}.part(block, plan_.row_blocks, 1);
      if (rows != rows_) stage(rows);
      for (int64_t begin = panels.begin; begin < panels.end; begin += group) {
        const int64_t count = std::min(group, panels.end - begin);
        const int64_t run = plan_.rows > 1 ? count : ceil_div(count, kMostStreams);
        for (int64_t i = 0; i < run; ++i) {
          multiply_panels(begin + i, ceil_div(count - i, run), run, sums_ + i * width);
        }
        finish({begin * width, std::min((begin + count) * width, product_.n)});
      }
    }
  }

 private:
  // The strips are of nearly equal height, since a short strip spends more of its time on loads.
  int64_t strip_height(int64_t strip) const { return short_rows_ + (strip < tall_strips_); }

  std::byte *row_at(const Matrices &operand, const Indices &indices, int64_t row) const {
    if (!operand.data) return nullptr;
    if (product_.batch.empty()) return operand.data + indices[row] * operand.row_stride;
    return batch_start(operand, product_.batch, row / product_.m) +
           row % product_.m * operand.row_stride;
  }

  // Returns a row of A as float32, in the order of the weight's codes and padded to whole segments.
  const float *padded_row(int64_t row) {
    const int64_t k = product_.k, padded = segments_ * layout_.segment_depth;
    const std::byte *const given = row_at(product_.a, product_.gather, row);
    const auto *values = reinterpret_cast<const float *>(given);
    if (k == 0) return values;
    if (widen_) {
      (*widen_)(given, reinterpret_cast<std::byte *>(copies_ + padded), k);
      values = copies_ + padded;
    }
    const std::vector<int32_t> &order = weight_.order();
    if (order.empty() && k == padded) return values;
    if (order.empty()) std::copy_n(values, k, copies_);
    for (size_t i = 0; i < order.size(); ++i) copies_[i] = values[order[i]];
    std::fill(copies_ + k, copies_ + padded, 0.0f);
    return copies_;
  }

  void stage(Range rows) {
    rows_ = rows;
    strips_ = ceil_div(rows.size(), format_.strip_rows);
    short_rows_ = rows.size() / strips_;
    tall_strips_ = rows.size() % strips_;
    const int64_t bytes = format_.record_bytes;
    for (int64_t strip = 0, first = 0; strip < strips_; first += strip_height(strip++)) {
      for (int64_t i = 0; i < strip_height(strip); ++i) {
        row_factors_[first + i] =
            format_.stage_row({.row = padded_row(rows.begin + first + i),
                               .segments = segments_,
                               .segment_depth = layout_.segment_depth,
                               .origin = layout_.origin,
                               .unit = layout_.unit,
                               .records = records_ + (first * segments_ + i) * bytes,
                               .record_stride = strip_height(strip) * bytes});
      }
    }
    // The strips share the prefetching of the next chunk.
    fetch_bytes_ =
        ceil_div(first_chunk_.end, std::max<int64_t>(strips_ * first_chunk_.segments, 1));
  }

  // Multiplies the block by `streams` panels that are `spacing` apart.
  void multiply_panels(int64_t panel, int64_t streams, int64_t spacing, float *sums) {
    const bool is_one_row = plan_.rows == 1;
    const auto multiply = is_one_row ? format_.multiply_row : format_.multiply_strip;
    Tile tile;
    tile.units_per_segment = layout_.segment_depth / kUnitDepth;
    tile.decoder = &layout_.decoder;
    tile.numbers = numbers_;
    tile.has_rest = layout_.numbers.has_rest;
    tile.column_factors = weight_.factors() + panel * format_.panel_columns;
    tile.streams = streams;
    tile.stream_columns = spacing * format_.panel_columns;
    tile.stream_bytes = spacing * weight_.panel_bytes();
    const std::byte *stored = weight_.panel(panel);
    for (int64_t index = 0; index < chunks_; ++index) {
      const bool is_last = index == chunks_ - 1;
      const Layout::Chunk &chunk = is_last ? last_chunk_ : first_chunk_;
      for (int64_t i = 0; i < streams; ++i) {
        format_.decode_numbers(layout_.numbers, stored + i * tile.stream_bytes, chunk.segments,
                               numbers_ + i * decoded_count(format_.panel_columns));
      }
      tile.codes = stored + (chunk.codes - chunk.numbers);
      if (format_.expand && !is_one_row) {
        format_.expand(tile.codes, chunk.units, layout_.decoder, expanded_);
        tile.codes = expanded_;
      }
      tile.segments = chunk.segments;
      tile.is_first = index == 0;
      tile.fetch_start = reinterpret_cast<uintptr_t>(stored) + (is_one_row ? 0 : first_chunk_.end);
      tile.fetch_bytes = is_one_row ? chunk.codes - chunk.numbers : fetch_bytes_;
      for (int64_t strip = 0, first = 0; strip < strips_; ++strip, first += tile.rows) {
        tile.rows = strip_height(strip);
        tile.records = records_ + (first * segments_ + index * first_chunk_.segments * tile.rows) *
                                      format_.record_bytes;
        tile.sums = sums + first * kSumsStride;
        tile.row_factors = is_last ? row_factors_ + first : nullptr;
        multiply(tile);
        tile.fetch_start += chunk.segments * fetch_bytes_;
      }
      stored += chunk.end - chunk.numbers;
    }
  }

  void finish(Range columns) const {
    const auto at = [&](const Matrices &operand, const Indices &indices, int64_t row) {
      std::byte *const start = row_at(operand, indices, rows_.begin + row);
      return start ? start + columns.begin * operand.item_size : nullptr;
    };
    const Clamp clamp = {product_.low, product_.high};
    Epilogue epilogue;
    epilogue.columns = columns.size();
    epilogue.sums_stride = kSumsStride * sizeof(float);
    epilogue.alpha = product_.alpha;
    epilogue.beta = product_.beta;
    epilogue.activation = product_.activation;
    epilogue.clamp = clamp.low != -INFINITY || clamp.high != INFINITY ? &clamp : nullptr;
    epilogue.adds = static_cast<bool>(product_.scatter);
    for (int64_t first = 0; first < rows_.size(); first += kMaxStripRows) {
      epilogue.rows = std::min<int64_t>(rows_.size() - first, kMaxStripRows);
      epilogue.sums = reinterpret_cast<std::byte *>(sums_ + first * kSumsStride);
      for (int64_t i = 0; i < epilogue.rows; ++i) {
        epilogue.c[i] = narrow_ ? epilogue.sums + i * epilogue.sums_stride
                                : at(product_.c, product_.scatter, first + i);
        epilogue.bias[i] = at(product_.bias, {}, first + i);
        epilogue.residual[i] = at(product_.residual, {}, first + i);
      }
      finish_(epilogue);
      for (int64_t i = 0; narrow_ && i < epilogue.rows; ++i) {
        (*narrow_)(epilogue.c[i], at(product_.c, {}, first + i), columns.size());
      }
    }
  }

  const Product &product_;
  const Weight &weight_;
  const Layout &layout_;
  const Format &format_;
  const Plan &plan_;
  void (*const finish_)(const Epilogue &);
  const int64_t segments_, chunks_;
  const Layout::Chunk first_chunk_, last_chunk_;  // all chunks but the last are alike
  float *const numbers_, *const sums_, *const row_factors_, *const copies_;
  std::byte *const expanded_, *const records_;
  std::optional<Converter> widen_, narrow_;

  Range rows_;  // the block that is staged
  int64_t strips_ = 0, short_rows_ = 0, tall_strips_ = 0, fetch_bytes_ = 0;
};

}  // namespace

void run_product(const Product &product, const InstructionSet &set, int max_threads) {
  const Plan plan(product, threads_allowed(max_threads));
  const Buffers buffers(product, plan);
  const int64_t count = (product.scatter ? 1 : plan.row_blocks) * plan.column_parts;
  share_tasks(count, plan.threads, buffers.end, [&](Tasks &tasks, std::byte *scratch) {
    Worker worker(product, set, plan, buffers, scratch);
    while (const std::optional<int64_t> task = tasks.next()) worker.run(*task);
  });
}

}  // namespace tw::gemm::quantized
