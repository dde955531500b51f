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

// Prefetches a task's keys and values in order, and then the first ones of the next task. A kernel
// that waits for memory must spread its requests over all of its work, since memory idles in any
// stretch that makes none.
class PacedPrefetcher {
 public:
  PacedPrefetcher(const Task &task, Span keys)
      : keys_(task.keys, keys), values_(task.values, keys), task_(task), left_(keys.size()) {}

  // Spreads the next `count` keys over that many calls of take_turn().
  void spread(int64_t count, int64_t turns) { pace_ = (count * kUnit + turns - 1) / turns; }

  TW_INLINE void take_turn() {
    for (due_ += pace_; due_ >= kUnit; due_ -= kUnit) {
      if (left_ == 0 && !move_on()) continue;
      --left_;
      keys_.fetch();
      values_.fetch();
    }
  }

 private:
  static constexpr int64_t kUnit = 1 << 10;  // `due_` and `pace_` count keys in fixed point

  struct Cursor {
    Cursor(const Matrix &matrix, Span rows)
        : data(matrix.data),
          offset(rows.begin * matrix.stride),
          stride(matrix.stride),
          bytes(matrix.columns * item_size(matrix)) {}

    // Most heads fill whole pairs of cache lines.
    TW_INLINE void fetch() {
      for (int64_t at = 0; at < bytes; at += 2 * gemm::kCacheLine) {
        gemm::prefetch(data, offset + at);
        gemm::prefetch(data, offset + at + gemm::kCacheLine);
      }
      offset += stride;
    }

    const std::byte *data;
    int64_t offset, stride, bytes;
  };

  bool move_on() {
    if (has_moved_on_) return false;
    has_moved_on_ = true;
    left_ = task_.ahead.keys.rows;
    keys_ = {task_.ahead.keys, {0, left_}};
    values_ = {task_.ahead.values, {0, left_}};
    return left_ > 0;
  }

  Cursor keys_, values_;
  const Task &task_;
  int64_t left_, due_ = 0, pace_ = 0;
  bool has_moved_on_ = false;
};

}  // namespace
}  // namespace tw::attention
