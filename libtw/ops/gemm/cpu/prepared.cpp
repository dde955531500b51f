#include "ops/gemm/cpu/prepared.h"

#include "backend/cpu/thread_pool.h"
#include "ops/gemm/cpu/arrange.h"
#include "ops/gemm/cpu/driver.h"

namespace tw::gemm {
namespace {

// Sums wrap around, as they do in torch.
void multiply_int64(const Product &product, int max_threads) {
  constexpr double kWorkPerThread = 1 << 16;
  int64_t rows = product.m;
  for (const int64_t size : product.batch) rows *= size;
  const double work = static_cast<double>(rows * product.n) * static_cast<double>(product.k);
  const auto threads = static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, max_threads));
  parallel_for(rows, threads, [&](int64_t task) {
    const auto row_of = [&](const Matrices &operand, int64_t row) {
      return reinterpret_cast<uint64_t *>(batch_start(operand, product.batch, task / product.m) +
                                          row * operand.row_stride);
    };
    const uint64_t *a = row_of(product.a, task % product.m), *b = row_of(product.b, 0);
    uint64_t *c = row_of(product.c, task % product.m);
    const int64_t a_step = product.a.column_stride / product.a.item_size;
    const int64_t b_step = product.b.column_stride / product.b.item_size;
    const int64_t b_row = product.b.row_stride / product.b.item_size;
    std::fill_n(c, product.n, 0);
    for (int64_t k = 0; k < product.k; ++k) {
      const uint64_t factor = a[k * a_step];
      for (int64_t j = 0; j < product.n; ++j) c[j] += factor * b[k * b_row + j * b_step];
    }
  });
}

Product arranged(const ProductViews &views) {
  const View &c = *views.c;
  const Dims batch(c.shape.span().first(static_cast<size_t>(c.ndim() - 2)));
  Product product{.m = c.shape[c.ndim() - 2],
                  .n = c.shape.back(),
                  .k = views.a->shape.back(),
                  .batch = batch,
                  .a = matrices_of(*views.a, batch),
                  .b = matrices_of(views.b.view(), batch),
                  .bias = views.bias ? matrices_of(*views.bias, batch)
                                     : Matrices{.batch_strides = Dims::filled(batch.size(), 0)},
                  .c = matrices_of(c, batch),
                  .alpha = 1,
                  .beta = 0,
                  .activation = views.activation,
                  .gather = {},
                  .scatter = {},
                  .b_is_packed = views.b.packed != nullptr,
                  .quantized_b = views.b.packed ? views.b.packed->quantized() : nullptr,
                  .residual = views.residual ? matrices_of(*views.residual, batch) : Matrices{},
                  .low = views.low,
                  .high = views.high};
  fold_batch_into_rows(product);
  return product;
}

}  // namespace

PreparedProduct::PreparedProduct(const ProductViews &views)
    : a_(views.a),
      b_(&views.b.view()),
      c_(views.c),
      bias_(views.bias),
      residual_(views.residual),
      product_(arranged(views)) {
  if (lay_column_down(product_)) std::swap(a_, b_);
}

void PreparedProduct::operator()(const Cpu &cpu) {
  product_.a.data = a_->data;
  product_.b.data = b_->data;
  product_.c.data = c_->data;
  if (bias_) product_.bias.data = bias_->data;
  if (residual_) product_.residual.data = residual_->data;
  if (product_.c.dtype == TW_INT64) return multiply_int64(product_, cpu.threads);
  run_product(product_, *cpu.set, cpu.threads);
}

}  // namespace tw::gemm
