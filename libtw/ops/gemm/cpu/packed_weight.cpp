#include "ops/gemm/cpu/packed_weight.h"

#include <algorithm>

#include "backend/cpu/convert.h"
#include "backend/cpu/copy.h"
#include "backend/cpu/thread_pool.h"
#include "ops/gemm/cpu/gemm.h"
#include "ops/gemm/cpu/panels.h"
#include "ops/gemm/cpu/quantize.h"
#include "ops/gemm/cpu/quantized/weight.h"

namespace tw::gemm {
namespace {

constexpr int64_t kBytesPerTask = 1 << 20;

Quantized rounded(const View &weight, tw_dtype dtype) {
  const auto read = [weight](int64_t first, int64_t count, float *into) {
    View rows = weight;
    rows.data += first * rows.strides[0] * rows.item_size();
    rows.shape[0] = count;
    copy(rows, c_order_view(reinterpret_cast<std::byte *>(into), TW_FLOAT32, rows.shape), 1);
  };
  return quantize(weight.shape[0], weight.shape[1], read, dtype);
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

// Undoes the packing of one column of the matrix `b`, whose elements are T, and widens it.
template <class T>
void unpack_column(const Kernel &kernel, const View &b, int64_t column, float *into) {
  constexpr int64_t kPiece = 256;
  const int64_t k = b.shape[0], group = kernel.b_group,
                first = column - column % kernel.panel_columns;
  const int64_t width = std::min(kernel.panel_columns, round_up(b.shape[1] - first, kernel.lanes));
  const T *unit = reinterpret_cast<const T *>(b.data + packed_bytes(kernel, sizeof(T), k, first)) +
                  (column - first) * group;
  const Converter widen(b.dtype, TW_FLOAT32);
  T piece[kPiece];
  for (int64_t done = 0; done < k; done += kPiece) {
    const int64_t count = std::min(kPiece, k - done);
    for (int64_t i = 0; i < count; i += group, unit += width * group) {
      for (int64_t j = 0; j < group; ++j) piece[i + j] = unit[j];
    }
    widen(reinterpret_cast<const std::byte *>(piece), reinterpret_cast<std::byte *>(into + done),
          count);
  }
}

}  // namespace

PackedWeight::PackedWeight(const View &weight, tw_dtype quantize, const InstructionSet &set,
                           int max_threads) {
  if (quantize) {
    *this = PackedWeight(*rounded(weight, quantize), set, max_threads);
    return;
  }
  const int last = weight.ndim() - 1;
  const int64_t n = weight.shape[last - 1], k = weight.shape[last];
  const tw_dtype dtype = weight.dtype, sums = sum_dtype(weight.dtype);
  const Kernel &kernel = find_kernels(set, dtype, sums).panels;
  kernel_ = &kernel;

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
    const Bytes copied = is_usable(rows, dtype) ? Bytes() : replace_by_copy(rows, dtype, 1);
    const auto stride = [&](int dim) { return rows.shape[dim] > 1 ? rows.strides[dim] * size : 0; };
    pack_panels(kernel, rows.data, size, stride(1), stride(0), k, rows.shape[0],
                panels_.data + matrix * packed_bytes(kernel, size, k, n) +
                    packed_bytes(kernel, size, k, first));
  });
}

// The view's dtype only tells the callers that A is not multiplied in place.
PackedWeight::PackedWeight(const QuantizedMatrix &weight, const InstructionSet &set,
                           int max_threads)
    : view_{nullptr, TW_INT8, {weight.coding().columns, weight.coding().rows}, {0, 0}},
      quantized_(std::make_shared<quantized::Weight>(weight, set, max_threads)) {}

int64_t PackedWeight::byte_count() const {
  return quantized_ ? quantized_->byte_count() : panels_.size;
}

void PackedWeight::move_to(HugePagePool &pool) {
  if (quantized_) return quantized_->move_to(pool);
  pool.take(panels_);
  view_.data = panels_.data;
}

void PackedWeight::read_rows(const int64_t *indices, int64_t count, float *into) const {
  const auto unpack = view_.dtype == TW_FLOAT32 ? unpack_column<float> : unpack_column<uint16_t>;
  for (int64_t i = 0; i < count; ++i, into += view_.shape[0]) {
    quantized_ ? quantized_->read_row(indices[i], into) : unpack(*kernel_, view_, indices[i], into);
  }
}

}  // namespace tw::gemm
