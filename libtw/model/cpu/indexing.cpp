// The kernels of primitives/indexing.h.
#include "model/graph/primitives/indexing.h"

#include "model/cpu/packed.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/progression.h"
#include "ops/indexing/cpu/aggregate.h"
#include "ops/indexing/cpu/selection.h"

namespace tw::model::cpu {
namespace {

void plan_concatenate(const Concatenate &op, Step &step) {
  const size_t count = step.value().node().inputs.size();
  // The layout follows the largest part, so that channels-last images stay so.
  const View *largest = &step.input(0);
  for (size_t i = 1; i < count; ++i) {
    if (step.input(i).shape[op.dim] > largest->shape[op.dim]) largest = &step.input(i);
  }
  const View &y = step.output(order_of(*largest));
  int64_t start = 0;
  for (size_t i = 0; i < count; ++i) {
    const View &part = step.input(i);
    step.copy(part, step.alias(y, part.shape, y.strides, start * y.strides[op.dim]));
    start += part.shape[op.dim];
  }
}

PlanStep prepare_pad(const Pad &op, Setup &setup) {
  const Tensor fill = as_tensor(op.fill, setup.value().dtype());
  return [&op, fill, element = fill.view()](Step &step) {
    const View &x = step.input(0), &filler = step.fixed(element);
    const Dims order = order_of(x);
    const View &y = step.output(order);
    // The borders are peeled off from the outermost dimension in, which leaves the place of x.
    Dims shape = y.shape;
    int64_t offset = 0;
    for (const int64_t each : order) {
      const int dim = static_cast<int>(each);
      const auto fill_border = [&](int64_t start, int64_t count) {
        if ((shape[dim] = count) == 0) return;
        step.copy(step.alias(filler, shape, Dims::filled(shape.size(), 0)),
                  step.alias(y, shape, y.strides, offset + start * y.strides[dim]));
      };
      const int64_t before = step.size(op.before[dim]);
      fill_border(0, before);
      fill_border(before + x.shape[dim], step.size(op.after[dim]));
      shape[dim] = x.shape[dim];
      offset += before * y.strides[dim];
    }
    step.copy(x, step.alias(y, x.shape, y.strides, offset));
  };
}

void plan_overwrite(const Overwrite &op, Step &step) {
  const View &part = step.input(1), &y = step.output_over(0);
  const int64_t count = part.shape[op.dim];
  if (count == 0) return;
  Dims strides = y.strides;
  if (count > 1) strides[op.dim] *= step.size(op.step);
  const int64_t offset = step.size(op.start) * y.strides[op.dim];
  step.copy(part, step.alias(y, part.shape, std::move(strides), offset));
}

// The indices of a Gather or a Scatter. One that is a progression along a single dimension becomes
// a stride, so that torch.gather() reads one index for each element, or one for each row if the
// index is expanded.
class Indices {
 public:
  Indices(Value value, size_t first, bool wraps) : first_(first), wraps_(wraps) {
    const auto indices = std::span(value.node().inputs).subspan(first);
    for (const Value index : indices) ndim_ = std::max(ndim_, index.ndim());
    for (const Value index : indices) {
      std::optional<Progression> found = as_progression(index, ndim_);
      if (found && std::ranges::count(found->steps, Size()) < ndim_ - 1) found.reset();
      progressions_.push_back(std::move(found));
    }
  }

  // The shape of the selection from `x`.
  Dims shape(Step &step, const View &x) const {
    Dims shape = Dims::filled(ndim_, 1);
    for (int i = 0; i < count(); ++i) {
      const Dims &own = step.input(first_ + i).shape;
      for (int dim = 0; dim < own.size(); ++dim) {
        if (own[dim] != 1) shape[ndim_ - own.size() + dim] = own[dim];
      }
    }
    for (const int64_t size : x.shape.span().subspan(count())) shape.push_back(size);
    check_shape(shape, x.dtype);
    return shape;
  }

  // The order of the selection's dimensions that follows the memory of `x`. The dimensions of the
  // indices stay together and in C order, in the place of the innermost indexed dimension.
  Dims order(const View &x) const {
    Dims order;
    for (int indexed = 0; const int64_t dim : order_of(x)) {
      if (dim >= count()) {
        order.push_back(dim - count() + ndim_);
      } else if (++indexed == count()) {
        for (int i = 0; i < ndim_; ++i) order.push_back(i);
      }
    }
    return order;
  }

  // `shape` has elements.
  indexing::Selection select(Step &step, const View &x, const Dims &shape, const View &values,
                             const Dims &order) const {
    Dims strides = Dims::filled(ndim_, 0);
    for (const int64_t stride : x.strides.span().subspan(count())) strides.push_back(stride);
    int64_t offset = 0;
    std::vector<indexing::Index> indices;
    for (int i = 0; i < count(); ++i) {
      if (const auto line = line_within(step, i, shape, x.shape[i])) {
        offset += line->start * x.strides[i];
        if (line->step != 0) strides[line->dim] += line->step * x.strides[i];
        continue;
      }
      const View &given = step.input(first_ + i);
      View positions = given;
      for (int dim = count(); dim < x.ndim(); ++dim) {
        positions.shape.push_back(1);
        positions.strides.push_back(0);
      }
      indices.push_back(
          {&step.alias(given, std::move(positions.shape), std::move(positions.strides)), x.shape[i],
           x.strides[i]});
    }
    return {step.alias(x, shape, std::move(strides), offset), values, std::move(indices), order,
            wraps_};
  }

 private:
  struct Line {
    int64_t start, step = 0;
    int dim = 0;
  };

  int count() const { return static_cast<int>(progressions_.size()); }

  // Returns the progression of that index, if it has one that stays from 0 up to `size`.
  std::optional<Line> line_within(Step &step, int index, const Dims &shape, int64_t size) const {
    const std::optional<Progression> &progression = progressions_[index];
    if (!progression) return std::nullopt;
    Line line = {step.size(progression->start)};
    Checked last = line.start;
    for (int dim = 0; dim < ndim_; ++dim) {
      if (progression->steps[dim] == 0 || shape[dim] == 1) continue;
      line = {line.start, step.size(progression->steps[dim]), dim};
      last = last + Checked(line.step) * (shape[dim] - 1);
    }
    const auto [low, high] = std::minmax({line.start, last.value()});
    return last.ok() && low >= 0 && high < size ? std::optional(line) : std::nullopt;
  }

  size_t first_;
  bool wraps_;
  int ndim_ = 0;
  std::vector<std::optional<Progression>> progressions_;
};

PlanStep prepare_gather(const Gather &op, Setup &setup) {
  const Value table = setup.value().input(0);
  if (table.as<Packed>() && table.ndim() == 2) return prepare_lookup(op.wraps, setup);
  return [indices = Indices(setup.value(), 1, op.wraps)](Step &step) {
    const View &x = step.input(0);
    const Dims order = indices.order(x);
    const View &y = step.output(order);
    if (y.count() == 0) return;
    step.run([selection = indices.select(step, x, y.shape, y, order)](const Cpu &cpu) {
      selection.gather(cpu);
    });
  };
}

indexing::Store store_for(std::optional<Combine> combine) {
  using enum indexing::Store;
  if (!combine) return Replace;
  switch (*combine) {
    case Combine::Sum: return Add;
    case Combine::Product: return Multiply;
    case Combine::Minimum: return Minimum;
    default: return Maximum;
  }
}

PlanStep prepare_scatter(const Scatter &op, Setup &setup) {
  return
      [indices = Indices(setup.value(), 2, op.wraps), store = store_for(op.combine)](Step &step) {
        const View &values = step.input(1), &y = step.output_over(0);
        const Dims shape = indices.shape(step, y);
        if (std::ranges::count(shape, 0) > 0) return;
        step.run([selection = indices.select(step, y, shape, values, indices.order(y)), store,
                  &y](const Cpu &cpu) { selection.scatter(cpu, store, y); });
      };
}

void plan_aggregate(const Aggregate &op, Step &step) {
  const View &x = step.input(0), &table = step.in_order(step.input(1));
  const indexing::RowIndices sources = {step.in_order(step.input(2)), op.wraps_sources};
  const indexing::RowIndices targets = {step.in_order(step.input(3)), op.wraps_targets};
  const View *weights = step.optional_input(4);
  if (weights) weights = &step.in_order(*weights);
  const bool keeps_layout = std::ranges::is_sorted(order_of(x));
  const View &y = keeps_layout ? step.output_over(0) : step.output();
  if (!keeps_layout) step.copy(x, y);
  step.run([&table, sources, weights, targets, &y](const Cpu &cpu) {
    indexing::aggregate(cpu, table, sources, weights, targets, y);
  });
}

constexpr Kernel kKernels[] = {
    planned<Concatenate, plan_concatenate>(), prepared<Pad, prepare_pad>(),
    planned<Overwrite, plan_overwrite>(),     prepared<Gather, prepare_gather>(),
    prepared<Scatter, prepare_scatter>(),     planned<Aggregate, plan_aggregate>(),
};

}  // namespace

std::span<const Kernel> indexing_kernels() { return kKernels; }

}  // namespace tw::model::cpu
