// The kernel of primitives/recurrent.h.
#include "model/graph/primitives/recurrent.h"

#include "model/cpu/product.h"
#include "ops/recurrent/cpu/layer.h"

namespace tw::model::cpu {
namespace {

PlanStep prepare_recurrent(const Recurrent &op, Setup &setup) {
  return [op, weight = WeightInput(setup, Recurrent::kWeight),
          projection = WeightInput(setup, Recurrent::kProjection)](Step &step) {
    const View *sums = input_with_contiguous_rows(step, Recurrent::kSums);
    const int64_t gates = sums->shape[2];
    const bool is_batch_first = sums->strides[0] < sums->strides[1];
    const recurrent::Layer layer = {
        .cell = op.cell,
        .is_reversed = op.is_reversed,
        .inputs = sums,
        .weight = weight.in(step),
        .projection = projection.in(step),
        .bias = input_with_contiguous_rows(step, Recurrent::kBias),
        .h = input_with_contiguous_rows(step, Recurrent::kH),
        .c = input_with_contiguous_rows(step, Recurrent::kC),
        .states = &step.output(is_batch_first ? Dims{1, 0, 2} : Dims{}),
        .scratch =
            &step.temporary(sums->dtype, {sums->shape[1], gates + gates / gate_count(op.cell)})};
    step.run([layer](const Cpu &cpu) { run_layer(layer, cpu); });
  };
}

constexpr Kernel kKernels[] = {prepared<Recurrent, prepare_recurrent>()};

}  // namespace

std::span<const Kernel> recurrent_kernels() { return kKernels; }

}  // namespace tw::model::cpu
