#include "ops/gemm/cuda/launch.h"

#include <algorithm>
#include <tuple>

#include "backend/cuda/memory.h"

namespace tw::cuda {
namespace {

// A parameter's type is that of the value given, so no other type is accepted.
template <class T>
concept Parameter = std::same_as<T, int32_t> || std::same_as<T, int64_t> ||
                    std::same_as<T, double> || std::is_pointer_v<T>;

auto parameters_of(Parameter auto value) { return std::tuple(value); }
auto parameters_of(const Matrix &matrix) {
  return std::tuple(matrix.data, matrix.row, matrix.column, matrix.inner, matrix.outer);
}

void launch(const Queue &queue, const Kernel &kernel, Grid grid, const auto &...arguments) {
  auto values = std::tuple_cat(parameters_of(arguments)...);
  const auto launch_with = [&](auto &...value) {
    void *const pointers[] = {&value...};
    kernel.function.launch(queue, grid, pointers);
  };
  std::apply(launch_with, values);
}

int32_t checked_size(int64_t size) {
  if (size > kMaxSize) {
    fail(TW_ERR_UNSUPPORTED, "on a GPU, a dimension has at most ", kMaxSize, " elements, not ",
         size);
  }
  return static_cast<int32_t>(size);
}

int64_t tiles_over(const Kernel &kernel, int64_t m, int64_t n) {
  return ceil_div(checked_size(m), kernel.info.tile.m) *
         ceil_div(checked_size(n), kernel.info.tile.n);
}

// Products and their combination have the same parameters, and differ in their grids.
void launch_part(const Queue &queue, const Kernel &kernel, const Product &product,
                 const BatchPart &part, std::byte *partials, int32_t splits) {
  const int64_t tiles = tiles_over(kernel, product.m, product.n());
  const int64_t blocks =
      kernel.info.family == Family::Combine || tiles > Grid::kMaxX ? tiles : tiles * splits;
  const auto &[c, a, b, bias] = part.matrices;
  const int32_t wide_bias = product.bias && product.bias->dtype != kernel.info.c;
  launch(queue, kernel, {blocks, part.inner, part.outer}, a, b, c, bias, product.gather,
         product.scatter, partials, product.alpha, product.beta, checked_size(product.m),
         checked_size(product.n()), checked_size(product.k()), splits, product.activation,
         wide_bias);
}

void for_each_part_of(const Product &product, const std::function<void(const BatchPart &)> &visit) {
  for_each_part({&product.c, &product.a, &product.b, product.bias ? &*product.bias : nullptr},
                visit);
}

int32_t code_of(tw_dtype dtype) {
  return std::ranges::find(kDTypeCodes, dtype, &DTypeCode::dtype)->code;
}

}  // namespace

void launch_product(const Queue &queue, const Kernel &kernel, const Product &product, int splits,
                    const Kernel *combine) {
  for_each_part_of(product, [&](const BatchPart &part) {
    if (splits == 1) return launch_part(queue, kernel, product, part, nullptr, 1);
    const View sums = c_order_view(nullptr, kernel.info.sums,
                                   {part.outer, part.inner, splits, product.m, product.n()});
    const Bytes partials = allocate(queue, sums.byte_count(), Lifetime::Call);
    launch_part(queue, kernel, product, part, partials.data, splits);
    launch_part(queue, *combine, product, part, partials.data, splits);
  });
}

void launch_combine(const Queue &queue, const Kernel &combine, const Product &product,
                    const View &partials) {
  for_each_part_of(product, [&](const BatchPart &part) {
    launch_part(queue, combine, product, part, partials.data, checked_size(partials.shape[0]));
  });
}

void launch_copy(const Queue &queue, const Kernel &kernel, const View &source, const View &target,
                 double scale) {
  if (target.count() == 0) return;
  const int64_t m = rows_of(target), n = columns_of(target);
  for_each_part({&source, &target}, [&](const BatchPart &part) {
    launch(queue, kernel, {tiles_over(kernel, m, n), part.inner, part.outer}, part.matrices[0],
           part.matrices[1], scale, checked_size(m), checked_size(n), code_of(source.dtype),
           code_of(target.dtype));
  });
}

void launch_indices(const Queue &queue, const Kernel &kernel, const View &source, int64_t limit,
                    std::byte *target, std::byte *fault) {
  const int32_t count = checked_size(source.shape[0]), wide = source.item_size() == 8;
  launch(queue, kernel, {ceil_div(count, kernel.info.threads)}, source.data, source.strides[0],
         target, fault, count, int64_t{checked_size(limit)}, wide);
}

bool copy_kernels_know(tw_dtype dtype) {
  return std::ranges::count(kDTypeCodes, dtype, &DTypeCode::dtype) > 0;
}

}  // namespace tw::cuda
