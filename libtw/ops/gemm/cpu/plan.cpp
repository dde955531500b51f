#include "ops/gemm/cpu/plan.h"

#include <algorithm>

#include "backend/cpu/thread_pool.h"
#include "core/dtype.h"
#include "ops/gemm/cpu/patch_source.h"

namespace tw::gemm {
namespace {

// The most columns in a block. One strip's sums for so many columns stay in the L1 cache until the
// epilogue.
constexpr int64_t kMostColumns = 512;
// The memory for the staged rows and the partial sums of a block.
constexpr int64_t kRowBlockBytes = 4 << 20;
constexpr int64_t kStripsPerLoneBlock = 32;
constexpr int64_t kRowsThatHidePacking = 256;
// With this many rows, the prefetches of a packed B keep up even if B comes from main memory.
constexpr int64_t kRowsThatHideFetching = 128;

// With fewer rows than this, a product is bound by reading B.
constexpr int64_t kMemoryBoundRows = 8;
// Waking a worker takes about as long as this many multiply-adds of float32.
constexpr double kWorkPerThread = 1 << 19;
// With fewer strips than this, a thread would spend much of its time on fetching all of B.
constexpr int64_t kLeastStripsPerThread = 8;

struct BlockLimits {
  int64_t depth, bytes, columns = kMostColumns;
  bool streams = false;
};

bool reads_several_panels(const Product &product, const Kernel &kernel) {
  return 2 * product.m <= kernel.strip_rows;
}

// The columns that the kernel covers at once.
int64_t tile_columns(const Product &product, const Route &route) {
  const bool is_wide = route.b == BRoute::Prepacked && reads_several_panels(product, route.kernel);
  return is_wide ? kMaxTileVectors * route.kernel.lanes : route.kernel.panel_columns;
}

int64_t deep_block_bytes(int64_t l2_bytes) {
  return std::clamp<int64_t>(l2_bytes / (256 << 10), 1, 4) * 1024;
}

// Cuts K into nearly equal blocks. They start on a cache line of A, and so on a boundary of every
// group and AMX tile, unless B is read in place.
int64_t even_depth(int64_t k, int64_t limit, int64_t a_size) {
  if (k <= limit) return k;
  return std::min(round_up(ceil_div(k, ceil_div(k, limit)), kCacheLine / a_size), limit);
}

BlockLimits block_limits(const Product &product, const Route &route, int64_t l2_bytes) {
  const int64_t a_size = info(route.kernel.a_dtype).size, b_size = product.b.item_size;
  // A deep block visits the sums less often, and reads A in longer runs. A shallow block can be
  // wider, and so needs fewer passes over A, which matters when each pass transposes A. A wide
  // block also packs longer runs of B's rows, which matters when few rows of A share that cost.
  const bool packs_rows = route.b == BRoute::Packed && product.b.column_stride == b_size;
  const bool is_shallow = (route.a == ARoute::Transposed && route.b != BRoute::Prepacked) ||
                          (packs_rows && product.m <= kRowsThatHidePacking);
  const int64_t depth = (is_shallow ? 1024 : deep_block_bytes(l2_bytes)) / a_size;
  switch (route.b) {
    case BRoute::Prepacked:
      // The block's depth is the same for any number of rows, so a row's result doesn't depend on
      // the other rows. With very few rows each weight is read only once, so a block is one tile
      // wide and the tile runs through all of K.
      if (reads_several_panels(product, route.kernel)) {
        return {depth, l2_bytes, product.k > depth ? tile_columns(product, route) : kMostColumns};
      }
      // A kernel that prefetches the next block needs room in the cache for two blocks.
      return {depth, l2_bytes / (route.kernel.prefetches_b ? 4 : 2)};
    case BRoute::ColumnsInPlace: {
      const bool is_read_once = product.m <= route.kernel.strip_rows;
      return {is_read_once ? 16 * depth : depth, is_read_once ? 16 * l2_bytes : l2_bytes / 8};
    }
    case BRoute::RowsInPlace:
      // Long rows of B are read a few at a time, so that the hardware prefetcher can follow them.
      // Fewer streams are faster, unless B stays in the L3 cache and the sums of many rows would
      // be visited more often.
      if (product.n > route.kernel.panel_columns && product.k * product.n > l2_bytes / 2 / b_size) {
        const bool is_bound_by_b =
            product.m <= kMemoryBoundRows || product.k * product.n > 16 * l2_bytes / b_size;
        return {is_bound_by_b ? 8 : 16, l2_bytes / 4, 4096, true};
      }
      [[fallthrough]];
    default:
      // The rest of L2 is for A and the sums. A block of half its size already loses lines to
      // conflicts if its pages are scattered, as they are in most virtual machines. AMX needs deep
      // blocks, and for floats a wider block saves more, in passes over A.
      if (route.kernel.a_group > 1) return {depth, l2_bytes / 2};
      return {std::min(depth, kFloatBlockRowBytes / a_size), l2_bytes * 3 / 8};
  }
}

// A product of one strip reads its weights once and in order. The hardware prefetcher then beats
// software prefetches, unless it has only one stream to follow and that stream advances slowly.
bool is_worth_fetching_b(const Product &product, const Kernel &kernel) {
  constexpr int64_t kSlowMultiplyAddsPerLine = 8;
  if (!kernel.prefetches_b) return false;
  if (product.m > kernel.strip_rows) return true;
  const int64_t operand_bytes = kernel.lanes * kernel.a_group * product.b.item_size;
  return !reads_several_panels(product, kernel) &&
         product.m * kCacheLine >= kSlowMultiplyAddsPerLine * operand_bytes;
}

void plan_blocks(const Product &product, const Route &route, int64_t l2_bytes, Plan &plan) {
  const Kernel &kernel = route.kernel;
  const BlockLimits limits = block_limits(product, route, l2_bytes);
  plan.streams_b = limits.streams;
  plan.fetches_b = is_worth_fetching_b(product, kernel);
  const int64_t k = std::max<int64_t>(product.k, 1);
  plan.block_depth = even_depth(k, limits.depth, info(kernel.a_dtype).size);
  if (product.patches) {
    plan.block_depth =
        PatchSource::depth_in_place(product, limits.depth).value_or(plan.block_depth);
  }

  const int64_t fitting =
      std::min(limits.bytes / (plan.block_depth * product.b.item_size), limits.columns);
  const int64_t unit = plan.block_unit = plan.task_unit = tile_columns(product, route);
  plan.block_columns = std::clamp<int64_t>(fitting / unit, 1, ceil_div(product.n, unit)) * unit;

  const bool one_depth = plan.block_depth == k;
  const int64_t staged = route.a == ARoute::Staged ? k * info(kernel.a_dtype).size : 0;
  const int64_t partial = one_depth ? 0 : plan.block_columns * info(kernel.sum_dtype).size;
  // The extra cache line covers a row's padding and bookkeeping.
  const int64_t row_bytes = staged + partial + kCacheLine;
  int64_t strips = std::max<int64_t>(kRowBlockBytes / row_bytes / kernel.strip_rows, 1);
  // If B is a single block, row blocks are kept small, so that their rows are used while still in
  // the cache. So are blocks of patches, since neighbouring patches overlap.
  if ((one_depth && plan.block_columns >= product.n) || product.patches) {
    strips = std::min(strips, kStripsPerLoneBlock);
  }
  plan.block_rows = std::min(strips * kernel.strip_rows, product.m);
}

int threads_worth_waking(const Product &product, const Route &route, int64_t batches,
                         int max_threads) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double per_element = std::max(real(product.m) * real(info(route.kernel.a_dtype).size),
                                      real(kMemoryBoundRows * product.b.item_size));
  const double work = per_element / 4 * real(batches) *
                      real(std::max(product.n, route.kernel.lanes)) *
                      real(std::max(product.k, kMemoryBoundDepth));
  return static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, max_threads));
}

int64_t largest_prime_factor(int64_t number) {
  for (int64_t factor = 2; factor * factor <= number; ++factor) {
    while (number % factor == 0 && number > factor) number /= factor;
  }
  return number;
}

// Each cut between columns costs another pass over A, unless the cut falls between blocks. Each cut
// between rows costs another pass over B, unless the parts are tall enough to prefetch it. A pass
// that packs or stages costs several times as much.
void plan_tasks(const Product &product, const Route &route, Plan &plan) {
  // Each task that scatters reads all of the indices.
  const int64_t tasks = plan.threads * (product.scatter ? 2 : kTasksPerThread);
  // Where whole tiles are too few to share out evenly, single panels do better.
  if (product.n < 2 * plan.threads * plan.task_unit) plan.task_unit = route.kernel.panel_columns;
  const int64_t units = ceil_div(product.n, plan.task_unit);
  const int64_t strips = ceil_div(product.m, route.kernel.strip_rows);
  const int64_t a_cost = route.a == ARoute::InPlace ? 1 : 2;
  const int64_t b_cost = route.b == BRoute::Packed ? 4 : 2;

  // The operand that has to be staged or packed is shared. If neither is and B is not the largest
  // operand, each thread keeps to its own rows, which the layers before and after give it too.
  const bool keeps_rows = route.b == BRoute::Prepacked && plan.batches == 1 && !product.scatter &&
                          product.m >= std::min(product.n, product.k) &&
                          strips >= kLeastStripsPerThread * plan.threads;
  plan.shares_rows = keeps_rows || route.a == ARoute::Staged;
  if (keeps_rows) plan.row_parts = plan.threads;

  // If each block of B is packed for many rows, a task for each block adds no work, and the threads
  // end closer together.
  if (route.b == BRoute::Packed && route.a == ARoute::InPlace && plan.batches == 1 &&
      product.m > kRowsThatHidePacking && product.n > tasks * plan.block_columns &&
      !product.scatter) {
    plan.column_parts =
        std::min(round_up(ceil_div(product.n, plan.block_columns), plan.threads), units);
  }

  plan.task_batches = std::max<int64_t>(plan.batches / tasks, 1);
  for (int64_t parts = ceil_div(tasks, plan.batches); plan.row_parts * plan.column_parts < parts;) {
    // Cutting by prime factors makes the number of tasks a multiple of the number of threads.
    const int64_t factor =
        largest_prime_factor(ceil_div(parts, plan.row_parts * plan.column_parts));
    const int64_t rows = product.m / plan.row_parts, columns = product.n / plan.column_parts;
    const bool cut_rows = plan.row_parts < strips, cut_columns = plan.column_parts < units;
    const bool is_free = route.a != ARoute::Staged && columns > plan.block_columns;
    const bool is_tall = route.b == BRoute::Prepacked && plan.fetches_b && !product.scatter &&
                         rows / factor >= kRowsThatHideFetching;
    if (cut_columns && !is_tall && (!cut_rows || is_free || columns * b_cost >= rows * a_cost)) {
      plan.column_parts = std::min(factor * plan.column_parts, units);
    } else if (cut_rows) {
      plan.row_parts = std::min(factor * plan.row_parts, strips);
    } else {
      break;
    }
  }
}

}  // namespace

int threads_for(double work, int max_threads) {
  if (work < 2 * kWorkPerThread) return 1;
  return static_cast<int>(std::min<double>(work / kWorkPerThread, threads_allowed(max_threads)));
}

int64_t packed_block_depth(int64_t k, int64_t a_size) {
  return even_depth(k, deep_block_bytes(l2_cache_bytes()) / a_size, a_size);
}

Plan make_plan(const Product &product, const Route &route, int64_t l2_bytes, int max_threads) {
  Plan plan;
  for (const int64_t size : product.batch) plan.batches *= size;
  plan.task_batches = plan.batches;
  plan.threads = threads_worth_waking(product, route, plan.batches, max_threads);
  plan_blocks(product, route, l2_bytes, plan);
  if (plan.threads > 1) plan_tasks(product, route, plan);
  return plan;
}

}  // namespace tw::gemm
