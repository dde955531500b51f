#include "ops/gemm/cpu/linear.h"

#include "backend/cpu/copy.h"

namespace tw::gemm {
namespace {

const View &checked(const View &weight, const std::optional<View> &bias, tw_dtype quantize) {
  check_parameters(weight, bias, quantize);
  check_readable(weight, "the weight");
  if (bias) check_readable(*bias, "the bias");
  return weight;
}

}  // namespace

Linear::Linear(const View &weight, const std::optional<View> &bias, tw_dtype quantize,
               const Settings &settings)
    : settings_(settings),
      weight_{nullptr, weight.dtype, weight.shape},
      packed_(checked(weight, bias, quantize), quantize, *settings.set, settings.max_threads) {
  copy_bias(bias);
}

Linear::Linear(const QuantizedMatrix &weight, const std::optional<View> &bias,
               const Settings &settings)
    : settings_(settings),
      weight_{nullptr, TW_FLOAT32, {weight.coding().rows, weight.coding().columns}},
      packed_(weight, *settings.set, settings.max_threads) {
  check_parameters(weight_, bias, 0);
  if (bias) check_readable(*bias, "the bias");
  copy_bias(bias);
}

void Linear::copy_bias(const std::optional<View> &bias) {
  if (!bias) return;
  const tw_dtype sums = sum_dtype(weight_.dtype);
  bias_ = allocate(bias->count() * info(sums).size);
  copy(*bias, c_order_view(bias_.data, sums, bias->shape), settings_.max_threads);
}

void Linear::apply(View x, View y, const IndexViews &indices, int max_threads) const {
  fit_to_layer(weight_, x, y, indices);
  check_readable(x, "the input");
  check_writable(y, "the output");

  const int64_t n = weight_.shape[0];
  std::optional<View> bias;
  if (bias_.data) bias = View{bias_.data, sum_dtype(weight_.dtype), {1, n}, {0, 1}};
  Settings settings = settings_;
  settings.max_threads = max_threads;
  multiply({.a = std::move(x),
            .b = packed_.view(),
            .c = std::move(y),
            .bias = std::move(bias),
            .beta = indices.scatter ? 1.0 : 0.0,
            .b_is_packed = true,
            .quantized_b = packed_.quantized()},
           indices, settings);
}

}  // namespace tw::gemm
