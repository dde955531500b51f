// What the driver of attention hands to its vector kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tw.h"

namespace tw::attention {

// The most rows in a task. It is a multiple of every kernel's `tile_rows`.
inline constexpr int kMostRows = 256;

// One query of one head.
struct Row {
  const std::byte *query;
  // These two start at key 0. They are null if they change no score between `begin` and `end`.
  const std::byte *mask, *bias;
  int64_t begin, end;  // the keys to visit; both are 0 if there are none

  // The kernel writes the weighted mean of the values to `out`, the largest score to `peak`, and
  // the sum of exp(score - peak) to `total`. If `total` is 0, the elements of `out` mean nothing.
  std::byte *out;
  double peak, total;
};

// Rows of adjacent elements, such as the keys of one group of heads.
struct Matrix {
  const std::byte *data;
  tw_dtype dtype;
  int64_t rows, columns;
  int64_t stride;  // in bytes
};

// Rows that share their keys and values.
struct Task {
  Row *rows;
  int count;
  Matrix keys, values;
  double scale, cap;  // as in Scoring

  // What is worth prefetching: this task's results, and the operands of the task that probably
  // comes next. Any of these may have no rows.
  struct {
    Matrix out, queries, keys, values;
  } ahead{};
};

struct Kernel {
  int tile_rows;  // how many rows the kernel computes together
  // This reads only the sizes of the task.
  int64_t (*scratch_bytes)(const Task &task);
  void (*run)(const Task &task, std::byte *scratch);
};

// `few_queries` takes only tasks that fit in one of its tiles.
struct Kernels {
  Kernel few_queries, many_queries;
};

struct KernelTable {
  Kernels float32, float64;

  template <size_t kSet>
  static const KernelTable &get();
};

}  // namespace tw::attention
