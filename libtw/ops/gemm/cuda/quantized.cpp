#include "ops/gemm/cuda/quantized.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/transfer.h"
#include "core/buffer.h"
#include "ops/copy/cuda/copies.h"
#include "ops/cuda/batches.h"
#include "ops/indexing/cuda/indices.h"

namespace tw::cuda {
namespace {

// Throws if a scale is NaN, which is how quantizing marks a row of the weight that isn't finite.
void check_row_scales(const View &weight, const float *scales) {
  for (int64_t row = 0; row < weight.shape[0]; ++row) {
    if (std::isnan(scales[row])) {
      fail(TW_ERR_ARGUMENT, "can't quantize the weight ", weight, ": its row ", row,
           " holds a value that isn't finite");
    }
  }
}

// The packed kernels read the weight once for each tile of rows. Beyond this many rows, widening
// the weight for an ordinary product is faster.
constexpr int64_t kMostPackedRows = 64;
// A larger weight is widened in parts, so that the workspace stays within what the pool keeps.
constexpr int64_t kMostWidenedBytes = 128 << 20;

int bits_of(tw_dtype format) {
  if (format != TW_INT4 && format != TW_INT8) {
    fail(TW_ERR_ARGUMENT, "a layer on a GPU can only be quantized to int4 or int8");
  }
  return format == TW_INT4 ? 4 : 8;
}

// The product of all sizes but the last.
int64_t count_rows(const View &view) { return batch_count(view) * rows_of(view); }

// Returns the view with its leading dimensions merged, if its strides allow that.
std::optional<View> as_matrix(View view) {
  const Dims shape{count_rows(view), columns_of(view)};
  std::optional<Dims> strides = reshaped_strides(view, shape);
  if (!strides) return std::nullopt;
  view.shape = shape;
  view.strides = std::move(*strides);
  return view;
}

View columns_from(View view, int64_t first, int64_t count) {
  view.data += first * view.strides.back() * view.item_size();
  view.shape.back() = count;
  return view;
}

// Returns x as PackedWeight::Rows needs it, which is a copy unless x is like that already.
Buffer in_whole_groups(const Queue &queue, const View &x) {
  const int64_t k = columns_of(x), padded_k = round_up(k, PackedWeight::kGroup);
  std::optional<View> matrix = as_matrix(x);
  if (matrix && k == padded_k && has_aligned_rows(*matrix)) return {std::move(*matrix), {}};
  Dims shape = x.shape;
  shape.back() = padded_k;
  const Buffer copy = dense_buffer(queue, x.dtype, shape);
  const View padding = columns_from(copy.view, k, padded_k - k);
  convert(queue, x, columns_from(copy.view, 0, k));
  convert(queue, padding, padding, 0);
  return {*as_matrix(copy.view), copy.memory};
}

}  // namespace

QuantizedWeight::QuantizedWeight(const Queue &queue, const View &weight, tw_dtype format)
    : packed_(queue, weight.shape, bits_of(format), Lifetime::Device) {
  packed_.quantize(queue, ready(queue, "quantize"), weight);
  const HostBuffer scales(TW_FLOAT32, packed_.row_scales.view.shape);
  download(queue, packed_.row_scales.view, scales.view);
  const auto *const first = reinterpret_cast<const float *>(scales.view.data);
  check_row_scales(weight, first);
  if (packed_.n > 0) largest_row_scale_ = *std::max_element(first, first + packed_.n);
}

void QuantizedWeight::multiply(const Queue &queue, gemm::Operands operands,
                               const gemm::IndexViews &indices, const Settings &settings) const {
  const int64_t m = indices ? indices.product_rows(operands.a) : count_rows(operands.a);
  if ((m > kMostPackedRows || settings.kernel) && packed_.n > 0) {
    return multiply_widened(queue, std::move(operands), indices, settings);
  }
  multiply_packed(queue, m, operands, indices, settings.activation);
}

void QuantizedWeight::multiply_packed(const Queue &queue, int64_t m, const gemm::Operands &operands,
                                      const gemm::IndexViews &indices,
                                      tw_activation activation) const {
  const View &y = operands.c;
  if (indices.gather) check_index_dtype(*indices.gather, "gather");
  if (indices.scatter) check_index_dtype(*indices.scatter, "scatter");
  report_bad_index(queue.device());
  const Function &kernel =
      ready(queue, concat("quantized_int", packed_.bits, "_", info(y.dtype).name));
  Bytes gather, scatter;
  if (indices.gather) gather = checked_indices(queue, *indices.gather, rows_of(operands.a));
  if (indices.scatter) scatter = checked_indices(queue, *indices.scatter, rows_of(y));
  if (m == 0 || y.count() == 0) return;

  const Buffer x = in_whole_groups(queue, operands.a);
  const auto multiply_into = [&](View matrix) {
    packed_.multiply(queue, kernel,
                     {m, x.view, std::move(matrix), operands.bias ? operands.bias->data : nullptr,
                      gather.data, scatter.data, activation});
  };
  // A scatter adds in float32, since a 16-bit y would be rounded after every addition.
  const tw_dtype dtype = indices.scatter ? TW_FLOAT32 : y.dtype;
  std::optional<View> matrix = as_matrix(y);
  if (matrix && y.dtype == dtype && !may_overlap(y, x.view)) return multiply_into(*matrix);
  const Buffer result = dense_buffer(queue, dtype, y.shape);
  if (indices)
    convert(queue, y, result.view);  // a row that a bad index leaves out keeps its values
  multiply_into(*as_matrix(result.view));
  convert(queue, result.view, y);
}

void QuantizedWeight::multiply_widened(const Queue &queue, gemm::Operands operands,
                                       const gemm::IndexViews &indices,
                                       const Settings &settings) const {
  const Function &kernel = ready(queue, "widen");
  const tw_dtype dtype = operands.a.dtype;
  // The weights may lie outside float16's range, so they are scaled into it, and the sums back.
  if (dtype == TW_FLOAT16) operands.alpha = largest_row_scale_;
  const auto factor = static_cast<float>(1 / operands.alpha);

  // A later part would see what an earlier one wrote to x, or would report its bad index too soon.
  const bool is_whole = indices || may_overlap(operands.a, operands.c);
  const int64_t n = packed_.n, bytes = n * packed_.k * info(dtype).size;
  const int64_t parts = is_whole ? 1 : bytes / kMostWidenedBytes + 1;
  const int64_t step = round_up(ceil_div(n, parts), PackedWeight::kStrip);
  for (int64_t first = 0; first < n; first += step) {
    const int64_t count = std::min(step, n - first);
    const Buffer wide = packed_.widen(queue, kernel, first, count, dtype, factor);
    gemm::Operands part = operands;
    part.b = transposed(wide.view);
    part.c = columns_from(operands.c, first, count);
    if (part.bias) part.bias = columns_from(*operands.bias, first, count);
    cuda::multiply(queue, std::move(part), indices, settings);
  }
}

}  // namespace tw::cuda
