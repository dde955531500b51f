#include "ops/gemm/cpu/slabs.h"

#include <cmath>

#include "backend/cpu/scratch.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/tiled_copy.h"
#include "backend/cpu/vigil.h"
#include "ops/gemm/cpu/plan.h"

namespace tw::gemm {
namespace {

// Each further slab of rows packs B again, which costs as much as multiplying a dozen rows.
constexpr int64_t kMostSlabBytes = 6 << 20;
// Copying A costs as much as multiplying a few dozen columns. That pays if A is larger than a slab
// and serves kManyColumns. It pays sooner if the driver would transpose A for each block of B.
constexpr int64_t kLeastSize = 512, kManyColumns = 1024;
constexpr int64_t kBytesPerCopyTask = 128 << 10;

bool suits_slabs(const Product &product) {
  if (std::min({product.m, product.n, product.k}) < kLeastSize) return false;
  const Matrices &a = product.a;
  const bool is_large =
      product.n >= kManyColumns && product.m * product.k > kMostSlabBytes / a.item_size;
  return (is_large || a.column_stride != a.item_size) &&
         (a.dtype == TW_FLOAT32 || a.dtype == TW_FLOAT64) && product.c.dtype == a.dtype &&
         !product.b_is_packed && !product.gather && !product.scatter && !product.patches;
}

// Returns the product of one slab, with A still in place. The first slab of K takes C's old value
// and the residual, and the last takes the rest of the epilogue.
Product part_of(const Product &product, int64_t matrix, Range rows, Range depth) {
  const auto from = [&](const Matrices &operand, int64_t row, int64_t column) {
    if (!operand.data) return Matrices{};
    return Matrices{batch_start(operand, product.batch, matrix) + row * operand.row_stride +
                        column * operand.column_stride,
                    operand.dtype, operand.item_size, operand.row_stride, operand.column_stride};
  };
  Product part = product;
  part.m = rows.size();
  part.k = depth.size();
  part.batch = {};
  part.a = from(product.a, rows.begin, depth.begin);
  part.b = from(product.b, depth.begin, 0);
  part.c = from(product.c, rows.begin, 0);
  part.bias = from(product.bias, rows.begin, 0);
  part.residual = from(product.residual, rows.begin, 0);
  if (depth.begin > 0) {
    part.beta = 1;
    part.residual = {};
  }
  if (depth.end < product.k) {
    part.bias = {};
    part.activation = TW_ACTIVATION_NONE;
    part.low = -INFINITY;
    part.high = INFINITY;
  }
  return part;
}

void copy_a(Product &part, std::byte *slab, int64_t stride, int max_threads) {
  Matrices &a = part.a;
  const auto view = [&] {
    return View{a.data,
                a.dtype,
                {part.m, part.k},
                {a.row_stride / a.item_size, a.column_stride / a.item_size}};
  };
  const View source = view();
  a = {slab, a.dtype, a.item_size, stride, a.item_size};
  TiledCopy(source, view(), kBytesPerCopyTask).run(source.data, slab, max_threads);
}

}  // namespace

bool run_if_in_slabs(const Product &product, const InstructionSet &set, int max_threads,
                     Driver &driver) {
  if (!suits_slabs(product)) return false;
  const int64_t size = product.a.item_size, depth_unit = kCacheLine / size;
  const int64_t depth_parts = ceil_div(product.k * size, kFloatBlockRowBytes);
  // An odd number of cache lines spreads the rows over the caches' sets.
  const int64_t stride = whole_lines(ceil_div(product.k, depth_parts) * size) | kCacheLine;
  const int64_t row_parts = ceil_div(product.m, kMostSlabBytes / stride);
  const ThreadScratch slab(ThreadScratch::Purpose::Slab, ceil_div(product.m, row_parts) * stride);
  const Vigil vigil(threads_allowed(max_threads));

  int64_t matrices = 1;
  for (const int64_t count : product.batch) matrices *= count;
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    for (int64_t i = 0; i < row_parts; ++i) {
      for (int64_t j = 0; j < depth_parts; ++j) {
        Product part = part_of(product, matrix, Range{0, product.m}.part(i, row_parts, 1),
                               Range{0, product.k}.part(j, depth_parts, depth_unit));
        copy_a(part, slab.data(), stride, max_threads);
        driver(part, set, max_threads);
      }
    }
  }
  return true;
}

}  // namespace tw::gemm
