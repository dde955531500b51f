// How a product is cut into blocks for the caches and into tasks for the threads.
#pragma once

#include <cstdint>

#include "ops/gemm/cpu/route.h"

namespace tw::gemm {

struct Plan {
  // A block of B, which stays in the second-level cache while the rows of A pass over it. The depth
  // decides how sums are rounded, and so must not depend on the number of threads.
  int64_t block_depth = 0, block_columns = 0;
  // The rows of A that pass over one block. Their staged copies and their partial sums need memory.
  int64_t block_rows = 0;
  // A task is one of these parts of C, for each of `task_batches` products.
  int64_t row_parts = 1, column_parts = 1, task_batches = 1, batches = 1;
  // Blocks and tasks are cut between columns at multiples of these.
  int64_t block_unit = 1, task_unit = 1;
  int threads = 1;
  bool streams_b = false;  // as Strip::b_is_streamed
  bool fetches_b = false;  // whether strips prefetch the next block of a packed B

  int64_t tasks() const { return ceil_div(batches, task_batches) * row_parts * column_parts; }
};

constexpr int64_t whole_lines(int64_t bytes) { return round_up(bytes, kCacheLine); }

Plan make_plan(const Product &product, const Route &route, int64_t l2_bytes, int max_threads);

}  // namespace tw::gemm
