// How a product is cut into blocks for the caches and into tasks for the threads.
#pragma once

#include <cstdint>

#include "ops/gemm/cpu/route.h"

namespace tw::gemm {

struct Plan {
  // The size of a block of B, which stays in the L2 cache while it is multiplied by the rows of A.
  // The depth (the block's extent along K) decides how sums are rounded, and so must not depend on
  // the number of threads.
  int64_t block_depth = 0, block_columns = 0;
  // How many rows of A are multiplied by one block of B. Their staged copies and their partial sums
  // need scratch memory.
  int64_t block_rows = 0;
  // C is cut into `row_parts` by `column_parts` parts. A task computes one part for each of
  // `task_batches` products, out of `batches`.
  int64_t row_parts = 1, column_parts = 1, task_batches = 1, batches = 1;
  // Blocks are cut at multiples of `block_unit` columns, and tasks at multiples of `task_unit`
  // columns.
  int64_t block_unit = 1, task_unit = 1;
  int threads = 1;
  // Whether consecutive tasks, which mostly go to one thread, share their rows instead of their
  // columns.
  bool shares_rows = false;
  bool streams_b = false;  // as Strip::b_is_streamed
  bool fetches_b = false;  // whether strips prefetch the next block of a packed B

  int64_t tasks() const { return ceil_div(batches, task_batches) * row_parts * column_parts; }
};

// With a smaller K than this, a product is bound by writing C.
inline constexpr int64_t kMemoryBoundDepth = 16;
// With more tasks than threads, a thread that starts late or shares its core delays no other.
inline constexpr int64_t kTasksPerThread = 4;

// The most bytes of a row of A that a block covers, if B is floats that are packed on the way. A
// strip of such rows takes less than half of the L1 cache.
inline constexpr int64_t kFloatBlockRowBytes = 2048;

constexpr int64_t whole_lines(int64_t bytes) { return round_up(bytes, kCacheLine); }

// How many threads are worth waking for `work` multiply-adds of float32. `max_threads` is as for
// threads_allowed().
int threads_for(double work, int max_threads);

// The depth of the blocks of a packed B on this machine, for an A with elements of `a_size`.
int64_t packed_block_depth(int64_t k, int64_t a_size);

Plan make_plan(const Product &product, const Route &route, int64_t l2_bytes, int max_threads);

}  // namespace tw::gemm
