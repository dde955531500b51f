#include "gemm/plan.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace tw::gemm {
namespace {

// A product with fewer rows than this waits for B to arrive, and one with less depth for C to
// leave.
constexpr int64_t kMemoryBoundRows = 8, kMemoryBoundDepth = 16;
// In multiply-adds of 4 bytes. Waking a worker takes about as long as this much work.
constexpr double kWorkPerThread = 1 << 20;
// More tasks than threads, so that one that starts late or shares its core holds nobody up.
constexpr int64_t kTasksPerThread = 4;

void plan_blocks(const PlanInput &input, Plan &plan) {
  // A deep block visits C less often and reads A in longer runs. A wide one reads A less often,
  // which counts for more when that means packing it.
  const int64_t depth_bytes =
      input.packs_a ? 1024 : std::clamp<int64_t>(input.l2_bytes / 256, 1024, 4096);
  const int64_t k = std::max<int64_t>(input.k, 1);
  plan.block_depth = ceil_div(k, ceil_div(k, depth_bytes / input.item_size));

  // Half the cache is left to A and C. Packed weights are fetched one block ahead, so two must fit.
  const int64_t block_bytes = input.l2_bytes / (input.b_is_packed ? 4 : 2);
  const int64_t panels = block_bytes / (plan.block_depth * input.tile_columns * input.item_size);
  plan.block_columns =
      std::clamp<int64_t>(panels, 1, ceil_div(input.n, input.tile_columns)) * input.tile_columns;
}

int threads_worth_waking(const PlanInput &input) {
  double work = static_cast<double>(input.item_size) / 4;
  for (const int64_t factor : {input.batches, std::max(input.m, kMemoryBoundRows), input.n,
                               std::max(input.k, kMemoryBoundDepth)}) {
    work *= static_cast<double>(factor);
  }
  return static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, input.max_threads));
}

// Each cut between columns has A read again, unless it falls between blocks. Each cut between rows
// has B read again, and packed again, which costs more.
void plan_tasks(const PlanInput &input, Plan &plan) {
  const int64_t tasks = plan.threads * kTasksPerThread;
  const int64_t strips = ceil_div(input.m, input.tile_rows),
                panels = ceil_div(input.n, input.tile_columns);
  const int64_t b_weight = input.b_is_packed ? 1 : 4;
  plan.task_batches = std::max<int64_t>(input.batches / tasks, 1);
  while (input.batches * plan.row_parts * plan.column_parts < tasks) {
    const int64_t rows = input.m / plan.row_parts, columns = input.n / plan.column_parts;
    const bool cut_rows = plan.row_parts < strips, cut_columns = plan.column_parts < panels;
    if (cut_columns && (!cut_rows || columns > plan.block_columns || columns * b_weight >= rows)) {
      plan.column_parts = std::min(2 * plan.column_parts, panels);
    } else if (cut_rows) {
      plan.row_parts = std::min(2 * plan.row_parts, strips);
    } else {
      break;
    }
  }
}

}  // namespace

Plan make_plan(const PlanInput &input) {
  Plan plan{0, 0, 1, 1, input.batches, threads_worth_waking(input)};
  plan_blocks(input, plan);
  if (plan.threads > 1) plan_tasks(input, plan);
  return plan;
}

}  // namespace tw::gemm
