#include "ops/gemm/cpu/rows.h"

#include <cstring>

#include "core/dtype.h"

namespace tw::gemm {
namespace {

// Transposing this many rows at a time uses whole cache lines of a column-major A.
constexpr int64_t kTransposedRows = 96;
constexpr int64_t kShortRowBytes = 128;

// The sizes in bytes of a staged row, and of the corrections that Kernel::stage returns.
struct Staging {
  int64_t stride, corrections = 0;

  Staging(const Product &product, const Kernel &kernel, const Plan &plan)
      // An odd number of cache lines spreads the rows of a strip over the cache's sets.
      : stride(whole_lines(product.k * info(kernel.a_dtype).size) | kCacheLine) {
    if (!kernel.stage) return;
    corrections = whole_lines(plan.block_rows * int64_t{sizeof(uint32_t)});
  }
};

}  // namespace

int64_t RowSource::scratch_bytes(const Product &product, const Route &route, const Plan &plan) {
  if (route.a == ARoute::InPlace) return 0;
  if (route.a == ARoute::Patches) return PatchSource::scratch_bytes(product, route.kernel, plan);
  if (route.a == ARoute::Transposed) {
    return std::min(kTransposedRows, plan.block_rows) *
           round_up(plan.block_depth, route.kernel.lanes) * product.a.item_size;
  }
  const Staging staging(product, route.kernel, plan);
  return plan.block_rows * staging.stride + staging.corrections;
}

RowSource::RowSource(const Product &product, const Route &route, const Plan &plan,
                     std::byte *scratch)
    : product_(product),
      kernel_(route.kernel),
      route_(route.a),
      item_size_(info(kernel_.a_dtype).size),
      copies_(scratch) {
  if (route_ == ARoute::Patches) patches_.emplace(product, kernel_, plan, scratch);
  if (route_ != ARoute::Staged) return;
  const Staging staging(product, kernel_, plan);
  copy_stride_ = staging.stride;
  corrections_ = reinterpret_cast<uint32_t *>(copies_ + plan.block_rows * staging.stride);
  if (!kernel_.stage) convert_.emplace(product.a.dtype, kernel_.a_dtype);
}

void RowSource::start(const std::byte *a, const RowBlock &rows) {
  // No two blocks of a product share a row, so a block's first row identifies it.
  const bool is_staged = a == a_ && rows.first == rows_.first && rows.count == rows_.count;
  a_ = a;
  rows_ = rows;
  if (route_ != ARoute::Staged || is_staged) return;
  for (int64_t i = 0; i < rows.count; ++i) stage(i);
}

void RowSource::stage(int64_t i) {
  const int64_t k = product_.k;
  const std::byte *const row = row_at(i);
  std::byte *const staged = copies_ + i * copy_stride_;
  std::memset(staged + k * item_size_, 0, -(k * item_size_) & (kCacheLine - 1));
  if (convert_ && k > 0) (*convert_)(row, staged, k);
  if (kernel_.stage) corrections_[i] = kernel_.stage(row, k, staged);
}

void RowSource::transpose(Range rows, Range depth) {
  const Matrices &a = product_.a;
  transposed_ = rows;
  copy_stride_ = round_up(depth.size(), kernel_.lanes) * item_size_;
  kernel_.pack(row_at(rows.begin) + depth.begin * a.column_stride, a.row_stride, a.column_stride,
               rows.size(), depth.size(), copies_);
}

void RowSource::point(Strip &strip, int64_t first, Range depth) {
  if (patches_) return patches_->point(strip, a_, rows_[first], depth);
  const int64_t count = strip.rows, next = first + count, offset = depth.begin * item_size_;
  strip.next_a.bytes = next < rows_.count ? depth.size() * item_size_ : 0;
  const auto space_evenly = [&](const std::byte *start, int64_t stride) {
    for (int64_t i = 0; i < count; ++i) strip.a[i] = start + i * stride;
    // The hardware prefetcher follows short adjacent rows, and short steps along a row, unaided.
    if (stride >= 0 && stride <= kShortRowBytes) strip.next_a.bytes = 0;
    if (depth.size() < product_.k && strip.next_a.bytes <= kShortRowBytes) strip.next_a.bytes = 0;
    if (strip.next_a.bytes == 0) return;
    const int64_t last = rows_.count - 1 - first;
    for (int64_t i = 0; i < count; ++i)
      strip.next_a.rows[i] = start + std::min(count + i, last) * stride;
  };

  if (route_ == ARoute::Transposed) {
    if (first == 0 || next > transposed_.end) {
      transpose({first, std::min(first + kTransposedRows, rows_.count)}, depth);
    }
    strip.next_a.bytes = 0;
    space_evenly(copies_ + (first - transposed_.begin) * copy_stride_, copy_stride_);
  } else if (route_ == ARoute::Staged) {
    space_evenly(copies_ + first * copy_stride_ + offset, copy_stride_);
  } else if (!product_.gather && !rows_.list) {
    space_evenly(row_at(first) + offset, product_.a.row_stride);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      strip.a[i] = row_at(first + i) + offset;
      strip.next_a.rows[i] = row_at(std::min(next + i, rows_.count - 1)) + offset;
    }
  }
}

}  // namespace tw::gemm
