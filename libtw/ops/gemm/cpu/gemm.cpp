#include "ops/gemm/cpu/gemm.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/copy.h"
#include "core/buffer.h"
#include "core/bytes.h"
#include "ops/gemm/cpu/arrange.h"
#include "ops/gemm/cpu/direct.h"
#include "ops/gemm/cpu/driver.h"
#include "ops/gemm/cpu/indexed_rows.h"

namespace tw::gemm {
namespace {

// Multiplies C by beta, as a product with a K of 0.
void scale_output(Product product, int64_t rows, double beta, const Settings &settings) {
  product.m = rows;
  product.k = 0;
  product.a = product.b = product.bias = {nullptr, product.c.dtype, product.c.item_size};
  product.alpha = 1;
  product.beta = beta;
  product.activation = TW_ACTIVATION_NONE;
  product.gather = product.scatter = {};
  product.quantized_b = nullptr;
  run_product(product, *settings.set, settings.max_threads);
}

[[gnu::flatten]] void run(const Operands &operands, const CheckedIndices &indices,
                          const Settings &settings) {
  const View &c = operands.c;
  const Dims batch(c.shape.span().first(static_cast<size_t>(c.ndim() - 2)));
  Product product{.m = indices.scatter ? indices.scatter.count : c.shape[c.ndim() - 2],
                  .n = c.shape.back(),
                  .k = operands.a.shape.back(),
                  .batch = batch,
                  .a = matrices_of(operands.a, batch),
                  .b = matrices_of(operands.b, batch),
                  .bias = operands.bias ? matrices_of(*operands.bias, batch)
                                        : Matrices{.batch_strides = Dims::filled(batch.size(), 0)},
                  .c = matrices_of(c, batch),
                  .alpha = operands.alpha,
                  .beta = indices.scatter ? 0 : operands.beta,
                  .activation = settings.activation,
                  .gather = indices.gather,
                  .scatter = indices.scatter,
                  .b_is_packed = operands.b_is_packed,
                  .quantized_b = operands.quantized_b};
  if (indices.scatter && operands.beta != 1)
    scale_output(product, c.shape[0], operands.beta, settings);
  if (product.m == 0) return;
  fold_batch_into_rows(product);
  lay_column_down(product);
  run_product(product, *settings.set, settings.max_threads);
}

// Replaces each input that the driver can't read in place by a copy, and owns the copies.
class UsableInputs {
 public:
  UsableInputs(Operands &operands, CheckedIndices &indices, int threads) {
    View &a = operands.a, &b = operands.b;
    const bool takes_layout = has_contiguous_rows(a) ||
                              can_transpose(a.dtype, b.dtype, indices.gather || indices.scatter);
    if (!is_usable(a, a.dtype) || !takes_layout) {
      // Copying row by row is several times slower than copying the whole matrix, so it pays only
      // if few rows are gathered.
      if (indices.gather && indices.gather.count < a.shape[0] / 8) {
        a_rows_.emplace(a, indices.gather, a.dtype);
      } else {
        a_ = replace_by_copy(a, a.dtype, threads);
      }
    }
    if (!is_usable(b, b.dtype)) b_ = replace_by_copy(b, b.dtype, threads);
    std::optional<View> &bias = operands.bias;
    const tw_dtype dtype = sum_dtype(operands.c.dtype);
    if (bias && !(is_usable(*bias, dtype) && has_contiguous_rows(*bias))) {
      bias_ = replace_by_copy(*bias, dtype, threads);
    }
  }

 private:
  Bytes a_, b_, bias_;
  std::optional<IndexedRows> a_rows_;
};

bool can_write_in_place(const Operands &operands, const CheckedIndices &indices) {
  const View &c = operands.c;
  // Accumulating into a 16-bit C in place would round it more than once.
  const bool adds = operands.beta != 0 || indices.scatter;
  return is_usable(c, adds ? sum_dtype(c.dtype) : c.dtype) && has_contiguous_rows(c) &&
         !may_overlap(c, operands.a) && (operands.b_is_packed || !may_overlap(c, operands.b)) &&
         !(operands.bias && may_overlap(c, *operands.bias));
}

void run_through_copy(Operands &operands, CheckedIndices &indices, const Settings &settings) {
  const tw_dtype dtype = sum_dtype(operands.c.dtype);
  if (indices.scatter && operands.beta == 1) {  // rows that no index names must not be written
    const IndexedRows rows(operands.c, indices.scatter, dtype);
    if (operands.c.count() > 0) run(operands, indices, settings);
    return rows.write_back();
  }
  const HostBuffer result(dtype, operands.c.shape);
  const View destination = std::exchange(operands.c, result.view);
  if (operands.beta != 0) copy(destination, result.view, settings.max_threads);
  run(operands, indices, settings);
  copy(result.view, destination, settings.max_threads);
}

// A tall column-major A is read fastest along its columns, as the B of the transposed product. That
// product's result is small beside A, so transposing it into C costs little.
bool is_faster_transposed(const Operands &operands) {
  const View &a = operands.a, &c = operands.c;
  const int64_t columns = c.shape.back();
  return a.shape.back() > kMostStreams && a.strides[a.ndim() - 2] == 1 && !has_contiguous_rows(a) &&
         columns > 1 && columns <= kFewColumns && c.shape[c.ndim() - 2] > kTallRows &&
         a.dtype == operands.b.dtype && !operands.b_is_packed && !operands.bias;
}

void transpose(Operands &operands) {
  std::swap(operands.a, operands.b);
  for (View *view : {&operands.a, &operands.b, &operands.c}) {
    std::swap(view->shape[view->ndim() - 2], view->shape.back());
    std::swap(view->strides[view->ndim() - 2], view->strides.back());
  }
}

}  // namespace

bool has_contiguous_rows(const View &view) {
  return view.shape.back() <= 1 || view.strides.back() == 1;
}

bool is_usable(const View &view, tw_dtype dtype) {
  return view.dtype == dtype && is_aligned(view.data, view.item_size());
}

Bytes replace_by_copy(View &view, tw_dtype dtype, int max_threads) {
  View source = view;
  for (int dim = 0; dim < view.ndim() - 1; ++dim) {
    if (view.strides[dim] == 0) source.shape[dim] = std::min<int64_t>(view.shape[dim], 1);
  }
  HostBuffer copied(dtype, source.shape);
  copy(source, copied.view, max_threads);
  view = {copied.view.data, dtype, view.shape, *broadcast_strides(copied.view, view.shape)};
  return std::move(copied.memory);
}

void multiply(Operands &&operands, const IndexViews &index_views, const Settings &settings) {
  CheckedIndices indices(index_views, operands.a, operands.c);
  if (operands.c.count() == 0) return;
  if (!index_views && is_faster_transposed(operands)) transpose(operands);
  const UsableInputs inputs(operands, indices, settings.max_threads);
  if (can_write_in_place(operands, indices)) return run(operands, indices, settings);
  run_through_copy(operands, indices, settings);
}

void gemm(Operands &&operands, const IndexViews &indices, const Settings &settings) {
  if (operands.bias) check_readable(*operands.bias, "the bias");
  fit_together(operands, indices, settings.activation);
  check_readable(operands.a, "the first operand");
  check_readable(operands.b, "the second operand");
  check_writable(operands.c, "the output");
  widen_vectors(operands);
  multiply(std::move(operands), indices, settings);
}

}  // namespace tw::gemm
