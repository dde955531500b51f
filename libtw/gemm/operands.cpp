#include "gemm/operands.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/copy.h"
#include "gemm/driver.h"

namespace tw::gemm {
namespace {

bool has_contiguous_rows(const View &view) {
  return view.shape.back() == 1 || view.strides.back() == 1;
}

template <class T>
Matrices<T> matrices_of(const View &view, const Dims &batch) {
  const int rows = view.ndim() - 2, added = batch.size() - rows;
  const auto stride = [&](int dim) {
    return dim >= 0 && view.shape[dim] > 1 ? view.strides[dim] : 0;
  };
  Matrices<T> matrices{reinterpret_cast<T *>(view.data), stride(rows), stride(rows + 1)};
  for (int dim = 0; dim < batch.size(); ++dim)
    matrices.batch_strides.push_back(stride(dim - added));
  // An empty view's strides lead nowhere.
  if (view.count() == 0) return {matrices.data, 0, 0, Dims::filled(batch.size(), 0)};
  return matrices;
}

// Turns products that share their B into one taller product, where the strides allow it.
template <class T>
void fold_batch_into_rows(Product<T> &product) {
  while (!product.batch.empty() && product.b.batch_strides.back() == 0) {
    const auto continues = [&](const auto &operand) {
      return operand.batch_strides.back() == operand.row_stride * product.m;
    };
    if (product.m > 1 && product.batch.back() > 1 &&
        !(continues(product.a) && continues(product.c) && continues(product.bias))) {
      return;
    }
    const auto fold = [&](auto &operand) {
      const int64_t stride = operand.batch_strides.pop_back();
      if (product.m == 1) operand.row_stride = stride;
    };
    fold(product.a);
    fold(product.c);
    fold(product.bias);
    product.b.batch_strides.pop_back();
    product.m *= product.batch.pop_back();
  }
}

template <class T>
void run_in(const Operands &operands, const Settings &settings) {
  const View &c = operands.c;
  const Dims batch(c.shape.span().first(static_cast<size_t>(c.ndim() - 2)));
  Product<T> product{
      .m = c.shape[c.ndim() - 2],
      .n = c.shape.back(),
      .k = operands.a.shape.back(),
      .batch = batch,
      .a = matrices_of<const T>(operands.a, batch),
      .b = matrices_of<const T>(operands.b, batch),
      .bias = operands.bias ? matrices_of<const T>(*operands.bias, batch)
                            : Matrices<const T>{.batch_strides = Dims::filled(batch.size(), 0)},
      .c = matrices_of<T>(c, batch),
      .b_is_packed = operands.b_is_packed,
      .alpha = static_cast<T>(operands.alpha),
      .beta = static_cast<T>(operands.beta),
      .activation = settings.activation};
  fold_batch_into_rows(product);
  run_product(product, kernel_for<T>(settings.isa), settings.max_threads);
}

}  // namespace

bool is_usable(const View &view, tw_dtype dtype) {
  return view.dtype == dtype && is_aligned(view.data, view.item_size());
}

Bytes replace_by_copy(View &view, tw_dtype dtype, int max_threads) {
  View source = view;
  for (int dim = 0; dim < view.ndim() - 1; ++dim) {
    if (view.strides[dim] == 0) source.shape[dim] = std::min<int64_t>(view.shape[dim], 1);
  }
  View copied = c_order_view(nullptr, dtype, source.shape);
  Bytes memory = allocate(copied.byte_count());
  copied.data = memory.data;
  copy(source, copied, max_threads);
  view = {memory.data, dtype, view.shape, *broadcast_strides(copied, view.shape)};
  return memory;
}

void insert_unit_dim(View &view, int position) {
  view.shape.insert(position, 1);
  view.strides.insert(position, 0);
}

int checked_thread_cap(int max_threads) {
  if (max_threads < 0) fail(TW_ERR_ARGUMENT, "max_threads is negative: ", max_threads);
  return max_threads;
}

Settings checked_settings(const char *kernel, tw_activation activation, int max_threads) {
  if (activation < TW_ACTIVATION_NONE || activation > TW_SIGMOID) {
    fail(TW_ERR_ARGUMENT, "there is no activation with the number ", activation);
  }
  return {choose_isa(kernel), activation, checked_thread_cap(max_threads)};
}

void multiply(Operands operands, const Settings &settings) {
  auto &[dtype, alpha, beta, a, b, c, bias, b_is_packed] = operands;
  if (c.count() == 0) return;
  const int threads = settings.max_threads;
  Bytes a_copy, b_copy, bias_copy, c_copy;
  if (!is_usable(a, dtype)) a_copy = replace_by_copy(a, dtype, threads);
  if (!is_usable(b, dtype)) b_copy = replace_by_copy(b, dtype, threads);
  if (bias) {
    bias->strides = *broadcast_strides(*bias, c.shape);
    bias->shape = c.shape;
    if (!is_usable(*bias, dtype) || !has_contiguous_rows(*bias)) {
      bias_copy = replace_by_copy(*bias, dtype, threads);
    }
  }

  const auto run = dtype == TW_FLOAT64 ? run_in<double> : run_in<float>;
  const bool overlaps = may_overlap(c, a) || may_overlap(c, b) || (bias && may_overlap(c, *bias));
  if (is_usable(c, dtype) && has_contiguous_rows(c) && !overlaps) return run(operands, settings);

  const View destination = c;
  c = c_order_view(nullptr, dtype, destination.shape);
  c_copy = allocate(c.byte_count());
  c.data = c_copy.data;
  if (beta != 0) copy(destination, c, threads);
  run(operands, settings);
  copy(c, destination, threads);
}

}  // namespace tw::gemm
