// The kernel of primitives/elementwise.h and primitives/fused.h.
#include "model/cpu/kernel.h"
#include "model/graph/primitives/fused.h"
#include "ops/elementwise/cpu/rotation.h"
#include "ops/elementwise/cpu/sweep.h"

namespace tw::model::cpu {
namespace {

// The number of elements that `view` has in memory.
int64_t distinct_count(const View &view) {
  int64_t count = 1;
  for (int dim = 0; dim < view.ndim(); ++dim) {
    if (view.strides[dim] != 0) count *= view.shape[dim];
  }
  return count;
}

// The result is laid out like the first of the largest inputs.
Dims order_for(std::span<const View *const> inputs, int ndim) {
  const View &dominant = **std::ranges::max_element(
      inputs, {}, [](const View *view) { return distinct_count(*view); });
  const int added = ndim - dominant.ndim();
  Dims order;
  for (int dim = 0; dim < added; ++dim) order.push_back(dim);
  for (const int64_t dim : order_of(dominant)) order.push_back(dim + added);
  return order;
}

PlanStep prepare_formula(const Formula &formula, Setup &setup) {
  const auto routine = std::make_shared<const elementwise::Routine>(formula, *setup.cpu().set);
  return [routine, count = formula.inputs.size()](Step &step) {
    const View *views[Formula::kMaxInputs];
    for (size_t i = 0; i < count; ++i) views[i] = &step.input(i);
    const std::span inputs(views, count);
    const View &y = step.output_in_place(order_for(inputs, step.shape().size()));
    if (y.count() == 0) return;
    step.run([sweep = elementwise::Sweep(*routine, inputs, y)](const Cpu &cpu) {
      sweep.run(cpu.threads);
    });
  };
}

PlanStep prepare_fused(const Fused &op, Setup &setup) { return prepare_formula(op.formula, setup); }

template <class P>
PlanStep prepare_single(const P &, Setup &setup) {
  Formula formula = {{}, {instruction_of(setup.value())}};
  for (const Value input : setup.value().node().inputs) formula.inputs.push_back(input.dtype());
  return prepare_formula(formula, setup);
}

void plan_rotary(const Rotary &, Step &step) {
  const auto rows = [&](size_t index) -> const View & {
    const View &view = step.input(index);
    return view.strides.back() == 1 ? view : step.in_order(view);
  };
  const View &x = rows(0), &cos = rows(1), &sin = rows(2);
  const Dims order = order_of(x);
  const View &y = step.output(order.back() == Rotary::kRank - 1 ? order : Dims());
  if (y.count() == 0) return;
  step.run(
      [rotation = elementwise::Rotation(x, cos, sin, y)](const Cpu &cpu) { rotation.run(cpu); });
}

constexpr Kernel kKernels[] = {
    planned<Rotary, plan_rotary>(),
    prepared<Elementwise, prepare_single<Elementwise>>(),
    prepared<Cast, prepare_single<Cast>>(),
    prepared<Fused, prepare_fused>(),
};

}  // namespace

std::span<const Kernel> elementwise_kernels() { return kKernels; }

}  // namespace tw::model::cpu
