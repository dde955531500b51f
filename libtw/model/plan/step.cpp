#include "model/plan/step.h"

#include <algorithm>

#include "model/plan/planner.h"

namespace tw::model {
namespace {

View dense(tw_dtype dtype, const Dims &shape, const Dims &order) {
  View view = {nullptr, dtype, shape, shape};
  int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const int dim = order.empty() ? i : static_cast<int>(order[i]);
    view.strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return view;
}

// The stride of a dimension of size 1 says nothing about where the elements are.
bool has_same_layout(const View &a, const View &b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int dim = 0; dim < a.ndim(); ++dim) {
    if (a.shape[dim] != 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return true;
}

}  // namespace

Dims order_of(const View &view) {
  Dims order, movable;
  for (int dim = 0; dim < view.ndim(); ++dim) {
    order.push_back(dim);
    if (view.shape[dim] != 1 && view.strides[dim] != 0) movable.push_back(dim);
  }
  Dims sorted = movable;
  std::ranges::sort(sorted, [&](int64_t a, int64_t b) {
    const auto key = [&](int64_t dim) {
      return std::pair(-view.strides[static_cast<int>(dim)], dim);
    };
    return key(a) < key(b);
  });
  for (int i = 0; i < movable.size(); ++i) order[static_cast<int>(movable[i])] = sorted[i];
  return order;
}

Value Step::value() const { return planner_.value_; }
const Dims &Step::shape() { return planner_.shape_; }
int64_t Step::size(Size size) { return planner_.sizes_(size); }

Dims Step::sizes(const Shape &shape) {
  Dims dims;
  for (const Size each : shape) dims.push_back(size(each));
  return dims;
}

const View *Step::optional_input(size_t index) { return planner_.input(index); }

const View &Step::input(size_t index) {
  const View *view = optional_input(index);
  if (!view) fail(TW_ERR_INTERNAL, "a kernel asked for an input that it doesn't have");
  return *view;
}

const View &Step::in_order(const View &view, const Dims &order) {
  const View wanted = dense(view.dtype, view.shape, order);
  if (view.strides == wanted.strides) return view;
  if (has_same_layout(view, wanted)) return alias(view, wanted.shape, wanted.strides);
  const View &copied = planner_.add_operand(wanted, Operand::kArena);
  copy(view, copied);
  return copied;
}

const View &Step::alias(const View &view, Dims shape, Dims strides, int64_t offset) {
  Operand &operand = planner_.plan_.operands.emplace_back(static_cast<const Operand &>(view));
  operand.shape = std::move(shape);
  operand.strides = std::move(strides);
  if (operand.count() == 0) return operand;
  operand.offset += offset * view.item_size();
  if (operand.base == Operand::kFixed) operand.data += offset * view.item_size();
  return operand;
}

const View &Step::temporary(tw_dtype dtype, const Dims &shape, const Dims &order) {
  check_shape(shape, dtype);
  return planner_.add_operand(dense(dtype, shape, order), Operand::kArena);
}

const View &Step::fixed(const View &view) {
  return planner_.plan_.operands.emplace_back(Operand{view});
}

const View &Step::output(const Dims &order) {
  const View layout = dense(value().dtype(), shape(), order);
  const View &result = planner_.add_operand(layout, planner_.base_of_result(layout));
  output_is(result);
  return result;
}

const View &Step::output_in_place(const Dims &order) {
  const View layout = dense(value().dtype(), shape(), order);
  if (planner_.base_of_result(layout) != Operand::kArena) return output(order);
  for (size_t i = 0; i < value().node().inputs.size(); ++i) {
    // A variable is left alone, so that a run that fails has changed as little state as it can.
    if (!planner_.may_overwrite(i) || planner_.input(i)->base != Operand::kArena) continue;
    if (!has_same_layout(input(i), layout)) continue;
    const View &result = alias(input(i), layout.shape, layout.strides);
    output_is(result);
    return result;
  }
  return output(order);
}

const View &Step::output_over(size_t index) {
  const View &start = input(index);
  const Dims order = order_of(start);
  if (planner_.may_overwrite(index) &&
      has_same_layout(start, dense(start.dtype, start.shape, order))) {
    output_is(start);
    return start;
  }
  const View &result = output(order);
  copy(start, result);
  return result;
}

void Step::output_is(const View &view) {
  planner_.progress_[planner_.entry_].result = &static_cast<const Operand &>(view);
}

void Step::run(Work work) {
  if (planner_.is_empty_) return;
  const Operand *result = planner_.progress_[planner_.entry_].result;
  planner_.plan_.calls.push_back(
      {std::move(work), value(), result ? result->base : Operand::kArena});
}

void Step::copy(const View &source, const View &destination) {
  planner_.add_copy(source, destination);
}

void Step::open_loop() { planner_.open_loop(); }
Work Step::close_loop() { return planner_.close_loop(); }

}  // namespace tw::model
