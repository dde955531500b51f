// The kernel of primitives/products.h.
#include "model/cpu/product.h"

#include "model/cpu/packed.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/views.h"
#include "ops/gemm/cpu/gemm.h"

namespace tw::model::cpu {
namespace {

// A matrix of fewer rows doesn't repay its own pass over a B that a whole batch shares.
constexpr int64_t kRowsWorthAPass = 128;
// The driver transposes A again for each block of B, which has up to this many columns.
constexpr int64_t kColumnsOfOneBlock = 512;
// A panel is at least one vector wide, so a stack of narrower matrices would be mostly padding.
constexpr int64_t kNarrowestInAStack = 8;

// Returns A, or a copy if the driver can't read A or would be slower on it.
const View &usable_a(Step &step, const View &b) {
  const View &a = step.input(0);
  const int64_t m = a.shape[a.ndim() - 2], k = a.shape.back();
  if (a.count() == 0) return a;
  if (!gemm::has_contiguous_rows(a) &&
      (!gemm::can_transpose(a.dtype, b.dtype, false) || b.shape.back() > kColumnsOfOneBlock)) {
    return step.in_order(a);
  }
  const bool should_be_one_matrix = b.ndim() == 2 && m < kRowsWorthAPass;
  return should_be_one_matrix && !reshaped_strides(a, {a.count() / k, k}) ? step.in_order(a) : a;
}

void plan_matmul(const MatMul &op, gemm::Weight b, Step &step) {
  const View &a = usable_a(step, b.view());
  const View *bias = input_with_contiguous_rows(step, kBiasInput);
  const View *residual = input_with_contiguous_rows(step, kResidualInput);
  const View &c = step.output();
  if (c.count() == 0) return;
  step.run(product_of(op, a, b, c, bias, residual));
}

bool is_worth_packing(Value b) {
  const int64_t n = *b.size(-1).constant();
  if (b.dtype() == TW_INT64 || b.as<Expand>()) return false;
  return b.ndim() == 2 ? n > 1 : n >= kNarrowestInAStack;
}

PlanStep prepare_matmul(const MatMul &op, Setup &setup) {
  const Value rows = transposed_from(setup.value().input(1));
  const bool picks_matrices =
      rows.as<Gather>() && rows.input(0).as<Packed>() && rows.input(0).ndim() == 3;
  if (picks_matrices || (rows.as<Packed>() && rows.ndim() > 2)) {
    return prepare_stacked_product(op, rows, setup);
  }
  return [&op, b = WeightInput(setup, 1)](Step &step) { plan_matmul(op, b.in(step), step); };
}

constexpr Kernel kKernels[] = {prepared<MatMul, prepare_matmul>()};

}  // namespace

WeightInput::WeightInput(Setup &setup, size_t index) : index_(index) {
  if (const Value rows = transposed_from(setup.value().input(index)); rows.as<Packed>()) {
    const std::shared_ptr<const PackedMatrices> held = setup.packed(rows);
    packed_ = {held, held->matrices.data()};
    setup.replace(index, {});
    return;
  }
  if (!setup.is_constant(index) || !is_worth_packing(setup.value().input(index))) return;
  std::shared_ptr<const void> &shared = setup.share(index);
  if (!shared) {
    const Tensor b = setup.take(index);
    View weight = b.view();
    const int last = weight.ndim() - 1;
    std::swap(weight.shape[last - 1], weight.shape[last]);
    std::swap(weight.strides[last - 1], weight.strides[last]);
    shared = std::make_shared<const gemm::PackedWeight>(weight, 0, *setup.cpu().set,
                                                        setup.cpu().threads);
  }
  packed_ = std::static_pointer_cast<const gemm::PackedWeight>(shared);
}

gemm::PreparedProduct product_of(const MatMul &op, const View &a, gemm::Weight b, const View &c,
                                 const View *bias, const View *residual) {
  return gemm::PreparedProduct({.a = &a,
                                .b = b,
                                .c = &c,
                                .bias = bias,
                                .residual = residual,
                                .activation = op.epilogue.activation,
                                .low = op.epilogue.low,
                                .high = op.epilogue.high});
}

const View *input_with_contiguous_rows(Step &step, size_t index) {
  const View *view = step.optional_input(index);
  return !view || gemm::has_contiguous_rows(*view) ? view : &step.in_order(*view);
}

std::span<const Kernel> product_kernels() { return kKernels; }

}  // namespace tw::model::cpu
