// Plans for more cores, and other caches, than the machine has.
#include <algorithm>
#include <numeric>
#include <vector>

#include "check.h"
#include "ops/gemm/cpu/plan.h"

using namespace tw;
using namespace tw::gemm;

namespace {

struct Shape {
  int64_t m, n, k, batch = 1;
};

// x @ W.T in float32.
Product product_of(const Shape &shape, bool is_layer) {
  Product product{};
  product.m = shape.m;
  product.n = shape.n;
  product.k = shape.k;
  product.batch = {shape.batch};
  product.a = {nullptr, TW_FLOAT32, 4, 4 * shape.k, 4};
  product.b = {nullptr, TW_FLOAT32, 4, 4, 4 * shape.k};
  product.b_is_packed = is_layer;
  return product;
}

// The share of the threads' time that is spent on work, if each task goes to the first free one.
double efficiency(const Shape &shape, const Kernel &kernel, const Plan &plan, int threads) {
  std::vector<int64_t> loads(threads);
  for (int64_t first = 0; first < plan.batches; first += plan.task_batches) {
    for (int64_t part = 0; part < plan.row_parts * plan.column_parts; ++part) {
      const Range rows =
          Range{0, shape.m}.part(part % plan.row_parts, plan.row_parts, kernel.strip_rows);
      const Range columns =
          Range{0, shape.n}.part(part / plan.row_parts, plan.column_parts, kernel.panel_columns);
      CHECK(rows.size() > 0 && columns.size() > 0);
      *std::ranges::min_element(loads) +=
          rows.size() * columns.size() * std::min(plan.task_batches, plan.batches - first);
    }
  }
  const int64_t total = std::accumulate(loads.begin(), loads.end(), int64_t{0});
  CHECK(total == shape.m * shape.n * shape.batch);
  return static_cast<double>(total) / static_cast<double>(threads * std::ranges::max(loads));
}

void check_large(const Shape &shape, bool is_layer, const InstructionSet &set, int64_t l2_bytes) {
  const Product product = product_of(shape, is_layer);
  const Route route = choose_route(product, set);
  const Plan alone = make_plan(product, route, l2_bytes, 1);
  CHECK(alone.tasks() == 1);
  if (shape.m > route.kernel.strip_rows) {  // so that a block of B is read more than once
    CHECK(alone.block_depth * alone.block_columns * 4 <= l2_bytes / 2);
  }
  for (const int threads : {2, 3, 6, 14, 48, 64}) {
    const Plan plan = make_plan(product, route, l2_bytes, threads);
    CHECK(plan.threads == threads);
    CHECK(plan.block_depth == alone.block_depth);
    CHECK(efficiency(shape, route.kernel, plan, threads) > 0.75);
  }
}

void check_small(const Shape &shape, const InstructionSet &set) {
  const Product product = product_of(shape, false);
  CHECK(make_plan(product, choose_route(product, set), 1 << 20, 64).threads == 1);
}

// Half of the indices crowd into a thousandth of the rows, in a pattern that repeats.
void check_crowded_scatter() {
  constexpr int64_t kCount = 100000, kParts = 64;
  std::vector<int64_t> rows(kCount);
  for (int64_t i = 0; i < kCount; ++i) rows[i] = i % 2 ? i % 1000 : 10 * i;
  const Destinations destinations({rows.data(), kCount}, kParts);
  int64_t total = 0;
  for (int64_t part = 0; part < kParts; ++part) {
    const Range owned = destinations.part(part);
    const int64_t count = std::ranges::count_if(
        rows, [&](int64_t row) { return row >= owned.begin && row < owned.end; });
    CHECK(count < 2 * kCount / kParts);
    total += count;
  }
  CHECK(total == kCount);
}

}  // namespace

int main() {
  check_crowded_scatter();
  for (size_t i = 0; const InstructionSet *set = available_instruction_set(i); ++i) {
    for (const int64_t l2_bytes : {256 << 10, 512 << 10, 1280 << 10, 2 << 20}) {
      for (const Shape &shape : {Shape{4096, 4096, 4096},
                                 {1000, 1000, 1000},
                                 {1, 11008, 4096},
                                 {512, 768, 3072},
                                 {50000, 64, 64},
                                 {128, 64, 128, 96}}) {
        for (const bool is_layer : {false, true}) check_large(shape, is_layer, *set, l2_bytes);
      }
    }
    for (const Shape &shape : {Shape{8, 8, 8}, {64, 64, 64}, {1, 256, 256}})
      check_small(shape, *set);
  }
}
