#include "ops/gemm/cpu/packed_weight.h"

#include <algorithm>

#include "backend/cpu/thread_pool.h"
#include "core/buffer.h"
#include "ops/gemm/cpu/gemm.h"
#include "ops/gemm/cpu/panels.h"

namespace tw::gemm {
namespace {

constexpr int64_t kBytesPerTask = 1 << 20;

void check_depth(const View &weight, const WeightFormat &format) {
  if (weight.shape.back() > format.max_depth) {
    fail(TW_ERR_SHAPE, "can't quantize the weight ", weight, ": with more than ", format.max_depth,
         " inputs, a sum might overflow");
  }
}

// Returns matrix number `index` of the stack.
View matrix_of(const View &stack, int64_t index) {
  const int rows = stack.ndim() - 2;
  View matrix = {stack.data,
                 stack.dtype,
                 {stack.shape[rows], stack.shape.back()},
                 {stack.strides[rows], stack.strides.back()}};
  for (int dim = rows - 1; dim >= 0; index /= stack.shape[dim--]) {
    matrix.data += index % stack.shape[dim] * stack.strides[dim] * stack.item_size();
  }
  return matrix;
}

}  // namespace

PackedWeight::PackedWeight(const View &weight, tw_dtype quantize, const InstructionSet &set,
                           int max_threads) {
  const int last = weight.ndim() - 1;
  const int64_t n = weight.shape[last - 1], k = weight.shape[last];
  const tw_dtype dtype = quantize ? quantize : weight.dtype, sums = sum_dtype(weight.dtype);
  const FormatKernels kernels = find_kernels(set, dtype, quantize != 0, sums);
  const Kernel &kernel = kernels.panels;
  check_depth(weight, kernels.format);

  Dims padded = weight.shape;
  padded[last - 1] = round_up(k, kernel.b_group);
  padded[last] = round_up(n, kernel.lanes);
  check_shape(padded, sums);
  view_ = c_order_view(nullptr, dtype, padded);
  panels_ = allocate(view_.byte_count());
  view_.data = panels_.data;
  view_.shape[last - 1] = k;
  view_.shape[last] = n;
  view_.strides[last - 1] = view_.strides[last] = 0;
  if (quantize) {
    scales_ = allocate(n * int64_t{sizeof(float)});
    std::fill_n(scales_.data, scales_.size, std::byte{0});
  }
  if (weight.count() == 0) return;

  const int64_t size = info(dtype).size;
  const int64_t task_rows =
      round_up(ceil_div(kBytesPerTask / weight.item_size(), k), kernel.panel_columns);
  const int64_t parts = ceil_div(n, task_rows), matrices = weight.count() / (n * k);
  parallel_for(matrices * parts, threads_allowed(max_threads), [&](int64_t task) {
    const int64_t matrix = task / parts, first = task % parts * task_rows;
    View rows = matrix_of(weight, matrix);
    rows.data += first * rows.strides[0] * rows.item_size();
    rows.shape[0] = std::min(task_rows, n - first);
    Bytes copied;
    if (quantize) {
      copied = this->quantize(rows, first, kernels.format);
    } else if (!is_usable(rows, rows.dtype)) {
      copied = replace_by_copy(rows, rows.dtype, 1);
    }
    const auto stride = [&](int dim) { return rows.shape[dim] > 1 ? rows.strides[dim] * size : 0; };
    pack_panels(kernel, rows.data, size, stride(1), stride(0), k, rows.shape[0],
                panels_.data + matrix * packed_bytes(kernel, size, k, n) +
                    packed_bytes(kernel, size, k, first));
  });

  if (quantize) check_row_scales(weight, column_scales());
}

PackedWeight::PackedWeight(const QuantizedMatrix &weight, const InstructionSet &set,
                           int max_threads) {
  HostBuffer values(TW_FLOAT32, {weight.coding().rows, weight.coding().columns});
  weight.read_values(0, weight.coding().rows, reinterpret_cast<float *>(values.view.data));
  *this = PackedWeight(values.view, 0, set, max_threads);
  values_ = std::move(values.memory);
}

void PackedWeight::read_rows(const int64_t *indices, int64_t count, float *into) const {
  const int64_t k = view_.shape[0];
  for (int64_t i = 0; i < count; ++i) {
    std::copy_n(reinterpret_cast<const float *>(values_.data) + indices[i] * k, k, into + i * k);
  }
}

// Quantizes `rows`, which start at row `first` of the weight, and points `rows` at the result.
// Returns the result's memory.
Bytes PackedWeight::quantize(View &rows, int64_t first, const WeightFormat &format) const {
  const bool is_ready = is_usable(rows, TW_FLOAT32) && has_contiguous_rows(rows);
  const Bytes reals = is_ready ? Bytes() : replace_by_copy(rows, TW_FLOAT32, 1);
  HostBuffer codes(format.dtype, rows.shape);
  const int64_t k = rows.shape[1];
  for (int64_t row = 0; row < rows.shape[0]; ++row) {
    reinterpret_cast<float *>(scales_.data)[first + row] =
        format.quantize(reinterpret_cast<const float *>(rows.data) + row * rows.strides[0], k,
                        codes.view.data + row * k * codes.view.item_size());
  }
  rows = codes.view;
  return std::move(codes.memory);
}

}  // namespace tw::gemm
