#include "model/graph/primitives/packed.h"

#include <algorithm>

#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/views.h"
#include "tensor/quantized.h"

namespace tw::model {
namespace {

// These bound the work on a constant that is made of many nodes, or of one node many times.
constexpr int kMostDepth = 16;
constexpr size_t kMostParts = 1024;

bool keeps_values(Value x) { return x.as<Cast>() && is_float32_or_half(x.dtype()); }

Dims dims_of(const Shape &shape) {
  Dims dims;
  for (const Size size : shape) dims.push_back(*size.constant());
  return dims;
}

// `x` is a constant that has elements.
std::optional<Tensor> stored_view(Value x, int depth) {
  if (const auto *weight = x.as<Constant>()) {
    const bool is_real = info(x.dtype()).kind == DTypeKind::Float;
    return is_real ? std::optional(weight->tensor) : std::nullopt;
  }
  if (depth == kMostDepth || !(is_view(x) || keeps_values(x))) return std::nullopt;
  const std::optional<Tensor> input = stored_view(x.input(0), depth + 1);
  if (!input || x.as<Cast>()) return input;
  if (const auto *op = x.as<Permute>()) {
    Dims order;
    for (const int dim : op->order) order.push_back(dim);
    return input->permute(order);
  }
  if (const auto *op = x.as<Slice>()) {
    const int64_t start = *op->start.constant(), step = *op->step.constant();
    return input->slice(op->dim, start, start + (*op->count.constant() - 1) * step + 1, step);
  }
  const Dims shape = dims_of(x.shape());
  if (x.as<Reshape>() && reshaped_strides(input->layout(), shape)) return input->reshape(shape);
  return std::nullopt;
}

bool add_rows(Value x, int depth, std::vector<Tensor> &parts) {
  if (depth == kMostDepth || parts.size() == kMostParts || count_of(x.shape()) == 0) return false;
  if (const std::optional<Tensor> view = stored_view(x, depth)) {
    parts.push_back(*view);
    return true;
  }
  const auto *joined = x.as<Concatenate>();
  const bool keeps_rows =
      x.as<Reshape>() && x.input(0).ndim() > 1 && x.input(0).size(-1) == x.size(-1);
  if (!keeps_values(x) && !keeps_rows && !(joined && joined->dim == 0)) return false;
  return std::ranges::all_of(x.node().inputs,
                             [&](Value part) { return add_rows(part, depth + 1, parts); });
}

// As codes_of(), but the rows may also be apart or out of order, as one head's are in a fused QKV.
Quantized codes_of_rows(const Tensor &rows) {
  const View &layout = rows.layout();
  if (is_in_c_order(layout)) return codes_of(rows);
  const int last = layout.ndim() - 1;
  const int64_t k = layout.shape[last];
  if (layout.strides[last] != 1 || repeats_an_element(layout)) return nullptr;
  for (int dim = 0; dim < last; ++dim) {
    if (layout.shape[dim] > 1 && (layout.strides[dim] < 0 || layout.strides[dim] % k != 0))
      return nullptr;
  }
  const int64_t spanned = span_of(layout) / layout.item_size() / k;
  const Quantized all =
      codes_of(rows.with_layout(c_order_view(nullptr, layout.dtype, {spanned, k})));
  if (!all) return nullptr;
  std::vector<int64_t> picks(layout.count() / k);
  for (int64_t row = 0; row < std::ssize(picks); ++row) {
    int64_t index = row;
    for (int dim = last - 1; dim >= 0; index /= layout.shape[dim--]) {
      picks[row] += index % layout.shape[dim] * (layout.strides[dim] / k);
    }
  }
  return pick_rows(all, std::move(picks));
}

}  // namespace

Type Packed::infer(Operands &operands) const {
  const Value x = operands[0];
  if (!x.node().is_constant || x.ndim() < 2 || count_of(x.shape()) == 0 ||
      !is_float32_or_half(x.dtype())) {
    operands.refuse(TW_ERR_INTERNAL, "only a constant matrix of floats can be packed");
  }
  return {x.dtype(), x.shape()};
}

Value transposed_from(Value b) {
  const auto *op = b.as<Permute>();
  if (!op) return {};
  std::vector<int> order = op->order;
  if (order.size() >= 2) std::swap(order.end()[-1], order.end()[-2]);
  return std::ranges::is_sorted(order) ? b.input(0) : Value();
}

std::vector<Tensor> stored_rows(Value x) {
  std::vector<Tensor> parts;
  if (!x.node().is_constant || x.ndim() < 2 || !add_rows(x, 0, parts)) parts.clear();
  return parts;
}

Quantized stored_codes(Value x) {
  std::vector<Quantized> parts;
  for (const Tensor &rows : stored_rows(x)) {
    if (!parts.emplace_back(codes_of_rows(rows))) return nullptr;
  }
  if (parts.empty()) return nullptr;
  return parts.size() == 1 ? parts[0] : join_rows(std::move(parts));
}

}  // namespace tw::model
