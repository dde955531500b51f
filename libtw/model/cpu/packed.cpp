// The kernels of primitives/packed.h, and of the lookups and the stacks of products that read one.
#include "model/cpu/packed.h"

#include "backend/cpu/thread_pool.h"
#include "model/cpu/product.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/views.h"
#include "ops/gemm/cpu/arrange.h"
#include "ops/gemm/cpu/quantize.h"
#include "ops/indexing/cpu/support.h"

namespace tw::model::cpu {
namespace {

constexpr int64_t kElementsPerLookupTask = 8 << 10;

// Returns the rows of `tensor`, which are rounded to `bits` when their codes are read.
Quantized rounded(const Tensor &tensor, int bits) {
  const int64_t k = tensor.layout().shape.back();
  const auto read = [rows = tensor.reshape({-1, k}), k](int64_t first, int64_t count, float *into) {
    rows.slice(0, first, first + count, 1)
        .read_into(c_order_view(reinterpret_cast<std::byte *>(into), TW_FLOAT32, {count, k}));
  };
  return gemm::quantize_to_bits(tensor.layout().count() / k, k, read, bits);
}

// A few rows of a transposed weight are spread over all of its bytes, so it is better read whole.
bool can_stream(const Tensor &tensor) {
  const View &layout = tensor.layout();
  const int64_t k = layout.shape.back();
  return layout.strides.back() == 1 && reshaped_strides(layout, {layout.count() / k, k});
}

const int64_t *integers_in(const View &view) {
  return reinterpret_cast<const int64_t *>(view.data);
}

// The matrices of an operand of a product, one for each index of the product's batch.
class Batch {
 public:
  Batch(const View &whole, const Dims &batch) : whole_(&whole), batch_(batch) {
    const int rows = whole.ndim() - 2;
    matrix_ = {nullptr,
               whole.dtype,
               {whole.shape[rows], whole.shape.back()},
               {whole.strides[rows], whole.strides.back()}};
    strides_ = gemm::matrices_of(whole, batch);
  }

  // The result is valid until the next call.
  const View &at(int64_t index) {
    strides_.data = whole_->data;
    matrix_.data = gemm::batch_start(strides_, batch_, index);
    return matrix_;
  }

 private:
  const View *whole_;
  Dims batch_;
  View matrix_;
  gemm::Matrices strides_;
};

void plan_stacked_product(const MatMul &op, const PackedMatrices &stack, bool wraps, Step &step) {
  const View &a = *input_with_contiguous_rows(step, 0), &given = step.input(1);
  const View *bias = input_with_contiguous_rows(step, kBiasInput);
  const View *residual = input_with_contiguous_rows(step, kResidualInput);
  const Dims batch(step.shape().span().first(static_cast<size_t>(step.shape().size() - 2)));
  const View &picks = step.in_order(step.alias(given, batch, *broadcast_strides(given, batch)));
  const View &c = step.output();
  if (c.count() == 0) return;
  step.run([&op, &stack, &picks, wraps, bias, a = Batch(a, batch), c = Batch(c, batch),
            residual = residual ? std::optional(Batch(*residual, batch))
                                : std::nullopt](const Cpu &cpu) mutable {
    for (int64_t i = 0; i < picks.count(); ++i) {
      const int64_t pick =
          indexing::checked(integers_in(picks)[i], std::ssize(stack.matrices), wraps);
      product_of(op, a.at(i), {.packed = &stack.matrices[pick]}, c.at(i), bias,
                 residual ? &residual->at(i) : nullptr)(cpu);
    }
  });
}

void plan_lookup(const gemm::PackedWeight &table, int64_t rows, bool wraps, Step &step) {
  const View &given = step.in_order(step.input(1)),
             &indices = step.temporary(TW_INT64, given.shape);
  const View &y = step.output();
  const View &values = y.dtype == TW_FLOAT32 ? y : step.temporary(TW_FLOAT32, y.shape);
  step.run([&table, &given, &indices, &values, rows, wraps](const Cpu &cpu) {
    const int64_t count = given.count(), k = values.shape.back();
    auto *const positions = reinterpret_cast<int64_t *>(indices.data);
    for (int64_t i = 0; i < count; ++i)
      positions[i] = indexing::checked(integers_in(given)[i], rows, wraps);
    const int64_t task_rows = ceil_div(kElementsPerLookupTask, k);
    parallel_for(ceil_div(count, task_rows), cpu.threads, [&](int64_t task) {
      const int64_t first = task * task_rows;
      table.read_rows(positions + first, std::min(task_rows, count - first),
                      reinterpret_cast<float *>(values.data) + first * k);
    });
  });
  if (&values != &y) step.copy(values, y);
}

// Any other use of a Packed node gets the elements of its input.
void plan_packed(const Packed &, Step &step) { step.output_is(step.input(0)); }

constexpr Kernel kKernels[] = {planned<Packed, plan_packed>()};

}  // namespace

PackedMatrices pack(Value weight, const Cpu &cpu, const std::function<Tensor(Value)> &evaluate) {
  const Value rows = weight.input(0);
  const int bits = weight.as<Packed>()->bits;
  const int64_t n = *rows.size(-2).constant(), k = *rows.size(-1).constant();
  const int64_t count = *count_of(rows.shape()).constant() / (n * k);
  const std::vector<Tensor> stored = stored_rows(rows);
  // A checksum is verified here, before several threads would each wait for it.
  for (const Tensor &part : stored) part.load();

  Quantized codes = bits ? nullptr : stored_codes(rows);
  if (bits) {
    std::vector<Quantized> parts;
    const bool streams = !stored.empty() && std::ranges::all_of(stored, can_stream);
    for (const Tensor &part : streams ? stored : std::vector{evaluate(rows)}) {
      parts.push_back(rounded(part, bits));
    }
    codes = join_rows(std::move(parts));
  }

  PackedMatrices packed;
  const std::optional<Tensor> floats =
      codes ? std::nullopt : std::optional(evaluate(rows).reshape({count, n, k}));
  for (int64_t i = 0; i < count; ++i) {
    if (codes) {
      packed.matrices.emplace_back(*slice_rows(codes, i * n, n), *cpu.set, cpu.threads);
    } else {
      packed.matrices.emplace_back(floats->index(0, i).view(), 0, *cpu.set, cpu.threads);
    }
  }
  // A compressed storage was decoded whole.
  for (const Tensor &part : stored) part.storage()->forget();
  return packed;
}

PlanStep prepare_lookup(bool wraps, Setup &setup) {
  const Value table = setup.value().input(0);
  setup.replace(0, {});
  return [packed = setup.packed(table), rows = *table.size(0).constant(), wraps](Step &step) {
    plan_lookup(packed->matrices[0], rows, wraps, step);
  };
}

PlanStep prepare_stacked_product(const MatMul &op, Value rows, Setup &setup) {
  const auto *gather = rows.as<Gather>();
  const Shape batch(rows.shape().begin(), rows.shape().end() - 2);
  setup.replace(1, gather ? rows.input(1) : reshape(iota(rows.graph(), count_of(batch)), batch));
  return [&op, stack = setup.packed(gather ? rows.input(0) : rows),
          wraps = gather && gather->wraps](Step &step) {
    plan_stacked_product(op, *stack, wraps, step);
  };
}

std::span<const Kernel> packed_kernels() { return kKernels; }

}  // namespace tw::model::cpu
