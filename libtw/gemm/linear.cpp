#include "gemm/linear.h"

#include <algorithm>

#include "core/copy.h"
#include "core/thread_pool.h"
#include "gemm/driver.h"

namespace tw::gemm {
namespace {

constexpr int64_t kBytesPerTask = 1 << 20;

bool sums_in_float32(tw_dtype dtype) {
  return dtype == TW_FLOAT32 || dtype == TW_FLOAT16 || dtype == TW_BFLOAT16;
}

void check_parameter(const View &view, std::string_view role) {
  if (view.dtype != TW_FLOAT64 && !sums_in_float32(view.dtype)) {
    fail(TW_ERR_DTYPE, role, " is ", view, ", but must be float64, float32, float16 or bfloat16");
  }
  check_readable(view, role);
}

}  // namespace

Linear::Linear(const View &weight, const std::optional<View> &bias, const Settings &settings)
    : settings_(settings),
      weight_{nullptr, weight.dtype, weight.shape},
      sum_dtype_(weight.dtype == TW_FLOAT64 ? TW_FLOAT64 : TW_FLOAT32) {
  if (weight.ndim() != 2) {
    fail(TW_ERR_SHAPE, "the weight is ", weight,
         ", but must have two dimensions: (outputs, inputs)");
  }
  check_parameter(weight, "the weight");
  if (bias) {
    if (bias->shape != Dims{weight.shape[0]}) {
      fail(TW_ERR_SHAPE, "the bias, ", *bias, ", needs one element for each row of the weight, ",
           weight);
    }
    check_parameter(*bias, "the bias");
    bias_ = allocate(bias->count() * info(sum_dtype_).size);
    copy(*bias, c_order_view(bias_.data, sum_dtype_, bias->shape), settings.max_threads);
  }
  if (sum_dtype_ == TW_FLOAT64) {
    pack<double>(weight, settings.max_threads);
  } else {
    pack<float>(weight, settings.max_threads);
  }
}

template <class T>
void Linear::pack(const View &weight, int max_threads) {
  const Kernel<T> &kernel = kernel_for<T>(settings_.isa);
  const int64_t n = weight.shape[0], k = weight.shape[1];
  check_shape({k, round_up(n, kernel.lanes)}, sum_dtype_);
  panels_ = allocate(packed_size(kernel, k, n) * int64_t{sizeof(T)});
  if (weight.count() == 0) return;

  const int64_t task_rows =
      round_up(ceil_div(kBytesPerTask / int64_t{sizeof(T)}, k), kernel.tile_columns);
  parallel_for(ceil_div(n, task_rows), threads_allowed(max_threads), [&](int64_t task) {
    const int64_t first = task * task_rows;
    View rows = weight;
    rows.data += first * weight.strides[0] * weight.item_size();
    rows.shape[0] = std::min(task_rows, n - first);
    const Bytes widened =
        is_usable(rows, sum_dtype_) ? Bytes() : replace_by_copy(rows, sum_dtype_, 1);
    pack_panels(kernel, reinterpret_cast<const T *>(rows.data), rows.strides[1], rows.strides[0], k,
                rows.shape[0], reinterpret_cast<T *>(panels_.data) + first * k);
  });
}

void Linear::apply(View x, View y, int max_threads) const {
  const auto refuse = [&](tw_status status, std::string_view why) {
    fail(status, "can't apply a layer with the weight ", weight_, " to ", x, ": ", why);
  };
  const int64_t n = weight_.shape[0], k = weight_.shape[1];
  if (sum_dtype_ == TW_FLOAT64 ? x.dtype != TW_FLOAT64 : !sums_in_float32(x.dtype)) {
    refuse(TW_ERR_DTYPE, concat("convert the input to ", info(sum_dtype_).name));
  }
  if (x.ndim() == 0 || x.shape.back() != k) {
    refuse(TW_ERR_SHAPE, concat("the input's last dimension must be ", k));
  }
  View result{nullptr, x.dtype, x.shape};
  result.shape.back() = n;
  if (y.dtype != result.dtype || y.shape != result.shape) {
    refuse(y.dtype != result.dtype ? TW_ERR_DTYPE : TW_ERR_SHAPE,
           concat("the result is ", result, ", but the output is ", y));
  }
  check_readable(x, "the input");
  check_writable(y, "the output");

  if (x.ndim() == 1) {
    insert_unit_dim(x, 0);
    insert_unit_dim(y, 0);
  }
  std::optional<View> bias;
  if (bias_.data) bias = View{bias_.data, sum_dtype_, {n}, {1}};
  const View panels{panels_.data, sum_dtype_, {k, n}, {0, 0}};
  Settings settings = settings_;
  settings.max_threads = checked_thread_cap(max_threads);
  multiply({sum_dtype_, 1, 0, std::move(x), panels, std::move(y), std::move(bias), true}, settings);
}

}  // namespace tw::gemm
