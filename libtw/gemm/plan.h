// How a product is cut into blocks for the caches and into tasks for the threads.
#pragma once

#include <cstdint>

namespace tw::gemm {

struct PlanInput {
  int64_t m, n, k, batches;
  int64_t item_size;
  int64_t tile_rows, tile_columns;
  bool packs_a, b_is_packed;
  int64_t l2_bytes;
  int max_threads;
};

struct Plan {
  // A block of B, which stays in the second-level cache while the rows of A pass over it. The depth
  // decides how sums are rounded, and so must not depend on the threads.
  int64_t block_depth, block_columns;
  // A task is one of these parts of C, for each of `task_batches` products.
  int64_t row_parts, column_parts, task_batches;
  int threads;
};

Plan make_plan(const PlanInput &input);

}  // namespace tw::gemm
