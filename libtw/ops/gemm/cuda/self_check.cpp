// All values are small integers, so that every sum is exact and the two results must be equal.
#include "ops/gemm/cuda/self_check.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/copy.h"
#include "backend/cuda/memory.h"
#include "ops/gemm/cpu/gemm.h"
#include "tensor/tensor.h"

namespace tw::cuda {
namespace {

using Difference = std::optional<std::string>;

void multiply_on_cpu(gemm::Operands &&operands) {
  gemm::gemm(std::move(operands), {}, {available_instruction_set(0), TW_ACTIVATION_NONE, 1});
}

// The same elements on the CPU and on the GPU.
struct Twin {
  View host, device;

  Twin transpose() const { return {transposed(host), transposed(device)}; }
  Twin expand(const Dims &shape) const {
    return map([&](View &view) {
      view.strides = *broadcast_strides(view, shape);
      view.shape = shape;
    });
  }
  Twin columns(int64_t first, int64_t count) const {
    return map([&](View &view) {
      view.data += first * view.item_size();
      view.shape.back() = count;
    });
  }
  Twin map(const auto &change) const {
    Twin result = *this;
    change(result.host);
    change(result.device);
    return result;
  }
};

class Trial {
 public:
  Trial(const Queue &queue, const Kernel &kernel) : queue_(queue), kernel_(kernel) {}

  Difference run() {
    const KernelInfo &info = kernel_.info;
    switch (info.family) {
      case Family::Combine: return combine();
      case Family::Copy: return copy(info.sums == TW_FLOAT64 ? TW_INT32 : TW_BFLOAT16, info.sums);
      case Family::Indices: return indices();
      default:
        // Operands that are aligned take one loop of the kernel, and the others another.
        const Difference aligned = product(kDepthInTiles * info.tile.k + 3, 0);
        return aligned ? aligned : product(info.tile.k + 1, 1);
    }
  }

 private:
  static constexpr int64_t kDepthInTiles = 5;  // more than a pipeline has stages

  // Random values from -3 to 4, in C order.
  Twin make(tw_dtype dtype, const Dims &shape) {
    const Tensor values = Tensor::empty(TW_INT8, shape);
    std::generate_n(reinterpret_cast<int8_t *>(values.data()), values.layout().count(), [&] {
      seed_ = seed_ * 1664525 + 1013904223;
      return static_cast<int8_t>(static_cast<int>(seed_ >> 29) - 3);
    });
    const View host = on_host_.emplace_back(values.converted(dtype)).view();
    View device = host;
    device.data = on_device_.emplace_back(allocate(queue_, host.byte_count(), Lifetime::Call)).data;
    device.device = queue_.device().id();
    upload(queue_, host, device);
    return {host, device};
  }

  // Its rows start `offset` elements past a multiple of 16 bytes.
  Twin make_padded(tw_dtype dtype, int64_t rows, int64_t columns, int64_t offset) {
    return make(dtype, {rows, round_up(offset + columns, 16)}).columns(offset, columns);
  }

  Twin make_operand(tw_dtype dtype, int64_t size, int64_t k, bool along_k, int64_t offset) {
    return along_k ? make_padded(dtype, size, k, offset)
                   : make_padded(dtype, k, size, offset).transpose();
  }

  Difference compare(const Twin &result) const {
    const Tensor expected = Tensor::copy_of(result.host, TW_FLOAT64);
    const Tensor found = Tensor::empty(TW_FLOAT64, result.host.shape);
    download(queue_, result.device, found.view());
    const auto *const want = reinterpret_cast<const double *>(expected.data());
    const auto *const have = reinterpret_cast<const double *>(found.data());
    const int64_t count = result.host.count();
    const int64_t at = std::mismatch(want, want + count, have).first - want;
    if (at == count) return std::nullopt;
    return concat("element ", at, " of a ", result.host, " result is ", std::to_string(have[at]),
                  ", not ", std::to_string(want[at]));
  }

  // Gives `product` an epilogue if its dtype has one, and computes a @ b with it on the CPU.
  Twin prepare(Product &product, const Twin &a, const Twin &b, const Dims &shape) {
    const Twin c = make(kernel_.info.c, shape);
    std::optional<View> host_bias;
    if (kernel_.info.c != TW_INT32) {
      const Twin bias = make(kernel_.info.c, {shape.back()}).expand(shape);
      host_bias = bias.host;
      product.bias = bias.device;
      product.alpha = 0.5;
      product.beta = -2;
    }
    product.c = c.device;
    multiply_on_cpu({a.host, b.host, c.host, host_bias, product.alpha, product.beta});
    return c;
  }

  // Two blocks, with a ragged edge in each dimension.
  Difference product(int64_t k, int64_t offset) {
    const KernelInfo &info = kernel_.info;
    const int64_t m = offset ? 3 : info.tile.m + 1, n = std::max(info.tile.n - 3, 1);
    const Twin a = make_operand(info.a, m, k, info.layout.a_along_k, offset);
    const Twin b = make_operand(info.b, n, k, info.layout.b_along_k, offset).transpose();
    Product product{.a = a.device, .b = b.device, .c = {}, .m = m};
    const Twin c = prepare(product, a, b, {m, n});
    launch_product(queue_, kernel_, product, 1, nullptr);
    return compare(c);
  }

  // Each split holds one term of a product, whose whole the CPU computes.
  Difference combine() {
    const KernelInfo &info = kernel_.info;
    const int64_t m = info.tile.m + 1, n = info.tile.n + 1, splits = 3;
    const tw_dtype dtype = info.c == TW_INT32 ? TW_INT8 : info.c;
    const Twin a = make(dtype, {m, splits}), b = make(dtype, {splits, n});
    const Twin partials = make(info.sums, {splits, m, n});
    const tw_dtype term_dtype = info.sums == TW_INT32 ? TW_INT8 : info.sums;
    const Tensor columns = Tensor::copy_of(transposed(a.host), term_dtype).reshape({splits, m, 1});
    const Tensor rows = Tensor::copy_of(b.host, term_dtype).reshape({splits, 1, n});
    multiply_on_cpu({columns.view(), rows.view(), partials.host, std::nullopt});
    upload(queue_, partials.host, partials.device);
    Product product{.a = a.device, .b = b.device, .c = {}, .m = m};
    const Twin c = prepare(product, a, b, {m, n});
    launch_combine(queue_, kernel_, product, partials.device);
    return compare(c);
  }

  Difference copy(tw_dtype from, tw_dtype to) {
    const int64_t m = kernel_.info.tile.m + 1, n = kernel_.info.tile.n + 2;
    const Twin source = make(from, {n, m}).transpose(), target = make(to, {m, n});
    tw::copy(source.host, target.host, 1);
    launch_copy(queue_, kernel_, source.device, target.device, 1);
    return compare(target);
  }

  // Only the last index is out of range, so that it is the one that the fault names.
  Difference indices() {
    constexpr int64_t kLimit = 4;
    const int64_t count = kernel_.info.threads + 1;
    const Twin source = make(TW_INT64, {count}), target = make(TW_INT32, {count});
    const Twin fault = make(TW_INT64, {sizeof(IndexFault) / sizeof(int64_t)});
    auto *const given = reinterpret_cast<int64_t *>(source.host.data);
    auto *const checked = reinterpret_cast<int32_t *>(target.host.data);
    for (int64_t i = 0; i < count; ++i) {
      given[i] = i + 1 < count ? std::abs(given[i]) % kLimit : kLimit;
      checked[i] = i + 1 < count ? static_cast<int32_t>(given[i]) : -1;
    }
    new (fault.host.data) IndexFault{};
    for (const Twin &twin : {source, fault}) upload(queue_, twin.host, twin.device);
    new (fault.host.data) IndexFault{1, kLimit};
    launch_indices(queue_, kernel_, source.device, kLimit, target.device.data, fault.device.data);
    const Difference in_rows = compare(target);
    return in_rows ? in_rows : compare(fault);
  }

  const Queue &queue_;
  const Kernel &kernel_;
  std::vector<Tensor> on_host_;
  std::vector<Bytes> on_device_;
  uint32_t seed_ = 1;
};

}  // namespace

Difference find_difference(const Kernel &kernel) {
  const Queue context(kernel.function.device(), 0);
  const PrivateStream own(context);
  const Queue queue(context.device(), own.stream());
  return Trial(queue, kernel).run();
}

}  // namespace tw::cuda
