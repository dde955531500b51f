// The first-use check of the kernels for products, which compares them with the CPU's product.
#include <algorithm>

#include "backend/cpu/copy.h"
#include "core/buffer.h"
#include "ops/gemm/cpu/gemm.h"
#include "ops/gemm/cuda/launch.h"

namespace tw::cuda {
namespace {

constexpr int64_t kDepthInTiles = 5;  // more than a pipeline has stages

void multiply_on_cpu(gemm::Operands &&operands) {
  gemm::gemm(std::move(operands), {}, {available_instruction_set(0), TW_ACTIVATION_NONE, 1});
}

// Returns a (size, k) matrix whose contiguous lines start `offset` elements past a 16-byte
// boundary.
Twin make_operand(Trial &trial, tw_dtype dtype, int64_t size, int64_t k, bool along_k,
                  int64_t offset) {
  const int64_t lines = along_k ? size : k, length = along_k ? k : size;
  const Twin twin = trial.make(dtype, {lines, round_up(offset + length, 16)}).map([&](View &view) {
    view.data += offset * view.item_size();
    view.shape.back() = length;
  });
  return along_k ? twin : transposed(twin);
}

// Computes a @ b on the CPU, with an epilogue unless C is of integers. Then `launch(product)` does
// the same on the GPU.
Difference compare_products(Trial &trial, tw_dtype dtype, const Twin &a, const Twin &b,
                            const auto &launch) {
  const int64_t m = rows_of(a.host), n = columns_of(b.host);
  const Twin c = trial.make(dtype, {m, n});
  Product product{{a.device, b.device, c.device, std::nullopt}, m};
  std::optional<View> host_bias;
  if (dtype != TW_INT32) {
    const Twin bias = trial.make(dtype, {1, n}).map([&](View &view) {
      view.shape[0] = m;
      view.strides[0] = 0;
    });
    host_bias = bias.host;
    product.bias = bias.device;
    product.alpha = 0.5;
    product.beta = -2;
  }
  multiply_on_cpu({a.host, b.host, c.host, host_bias, product.alpha, product.beta});
  launch(product);
  return trial.compare(c);
}

// The product has a ragged edge in each dimension, and two blocks if its operands are aligned.
Difference check_product(Trial &trial, const Kernel &kernel, int64_t k, int64_t offset) {
  const KernelInfo &info = kernel.info;
  const int64_t m = offset ? 3 : info.tile.m + 1, n = std::max(info.tile.n - 3, 1);
  const Twin a = make_operand(trial, info.a, m, k, info.layout.a_along_k, offset);
  const Twin b = transposed(make_operand(trial, info.b, n, k, info.layout.b_along_k, offset));
  return compare_products(trial, info.c, a, b, [&](const Product &product) {
    launch_product(trial.queue(), kernel, product, 1, nullptr);
  });
}

// K equals the number of splits, so each split holds the outer product of a column and a row.
Difference check_combine(Trial &trial, const Kernel &kernel) {
  const KernelInfo &info = kernel.info;
  const int64_t m = info.tile.m + 1, n = info.tile.n + 1, splits = 3;
  const tw_dtype dtype = info.c == TW_INT32 ? TW_INT8 : info.c;
  const Twin a = trial.make(dtype, {m, splits}), b = trial.make(dtype, {splits, n});
  const HostBuffer terms(info.c, {splits, m, n});
  const View columns{a.host.data, dtype, {splits, m, 1}, {1, splits, 1}};
  multiply_on_cpu({columns, c_order_view(b.host.data, dtype, {splits, 1, n}), terms.view, {}});
  const Buffer partials = dense_buffer(trial.queue(), gemm::sum_dtype(info.c), terms.view.shape);
  upload(trial.queue(), terms.view, partials.view);
  return compare_products(trial, info.c, a, b, [&](const Product &product) {
    launch_combine(trial.queue(), kernel, product, partials.view);
  });
}

}  // namespace

Difference check_gemm_kernel(Trial &trial, const KernelCode &code, const Function &function) {
  const Kernel kernel{static_cast<const KernelInfo &>(code), function};
  if (kernel.info.family == Family::Combine) return check_combine(trial, kernel);
  // A kernel has one main loop for aligned operands, and another for all others.
  const Difference aligned =
      check_product(trial, kernel, kDepthInTiles * kernel.info.tile.k + 3, 0);
  return aligned ? aligned : check_product(trial, kernel, kernel.info.tile.k + 1, 1);
}

}  // namespace tw::cuda
