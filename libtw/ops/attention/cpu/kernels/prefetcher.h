// Fetches rows into the cache a few at a time, while a kernel computes. A head's rows are short and
// far apart, which the hardware's prefetchers don't follow.
#pragma once

#include "ops/attention/cpu/kernels/parts.h"

namespace tw::attention {
namespace {

// Prefetches those of `rows` that the matrix has.
TW_INLINE void prefetch(const Matrix &matrix, Span rows) {
  const int64_t bytes = matrix.columns * item_size(matrix), stride = matrix.stride;
  for (int64_t row = rows.begin, end = least(rows.end, matrix.rows); row < end; ++row) {
    for (int64_t at = 0; at < bytes; at += gemm::kCacheLine) {
      gemm::prefetch(matrix.data, row * stride + at);
    }
  }
}

class Prefetcher {
 public:
  void add(const Matrix &matrix, Span rows) {
    rows.end = least(rows.end, matrix.rows);
    if (rows.is_empty()) return;
    queue_[count_++] = {&matrix, rows};
    rows_ += rows.size();
  }

  // Spreads what has been added over that many calls of take_turn().
  void spread_over(int64_t turns) { rows_per_turn_ = rows_ / greatest(turns - count_, 1) + 1; }

  TW_INLINE void take_turn() {
    if (count_ > 0) fetch();
  }

 private:
  struct Entry {
    const Matrix *matrix;
    Span rows;
  };

  [[gnu::noinline]] void fetch() {
    Span &rows = queue_[count_ - 1].rows;
    const int64_t end = least(rows.begin + rows_per_turn_, rows.end);
    prefetch(*queue_[count_ - 1].matrix, {rows.begin, end});
    rows.begin = end;
    if (rows.is_empty()) --count_;
  }

  Entry queue_[4];
  int count_ = 0;
  int64_t rows_ = 0, rows_per_turn_ = 0;
};

// Prefetches keys and their values at an even pace. A kernel that waits for memory needs its
// requests spread over all of its work, since memory idles in any stretch that makes none.
class PacedPrefetcher {
 public:
  explicit PacedPrefetcher(const Task &task) : task_(task) {}

  // Spreads `keys` over that many calls of take_turn().
  void start(Span keys, int64_t turns) {
    next_ = keys.begin;
    end_ = least(keys.end, task_.keys.rows);
    due_ = next_ * kUnit;
    pace_ = (end_ - next_) * kUnit / turns + 1;
  }

  TW_INLINE void take_turn() {
    due_ += pace_;
    const Span keys = {next_, least(due_ / kUnit, end_)};
    if (keys.is_empty()) return;
    prefetch(task_.keys, keys);
    prefetch(task_.values, keys);
    next_ = keys.end;
  }

 private:
  static constexpr int64_t kUnit = 1 << 10;  // `due_` and `pace_` count keys in fixed point

  const Task &task_;
  int64_t next_ = 0, end_ = 0, due_ = 0, pace_ = 0;
};

}  // namespace
}  // namespace tw::attention
