#include "oracle.h"

#include <algorithm>
#include <cfloat>
#include <numbers>
#include <span>

namespace {

// The error allowed in a sum, in epsilons of the sum of its terms' magnitudes. It needn't grow with
// the depth, since the terms have random signs.
constexpr double kEpsilons = 4;
constexpr double kSteepestActivation = 1.13;  // GELU
constexpr int64_t kBlock = 32;                // of a quantized layer

struct Estimate {
  double value, magnitude;
};

template <class Sum>
Estimate dot(const double *a, const double *b, int64_t depth) {
  Sum sum = 0;
  double magnitude = 0;
  for (int64_t i = 0; i < depth; ++i) {
    sum += static_cast<Sum>(a[i]) * b[i];
    magnitude += std::fabs(a[i] * b[i]);
  }
  return {static_cast<double>(sum), magnitude};
}

double activate(tw_activation activation, double x) {
  using namespace std::numbers;
  switch (activation) {
    case TW_RELU: return x < 0 ? 0 : x;
    case TW_GELU: return x / 2 * (1 + std::erf(x / sqrt2));
    case TW_GELU_TANH:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
    case TW_SILU: return x / (1 + std::exp(-x));
    case TW_TANH: return std::tanh(x);
    case TW_SIGMOID: return 1 / (1 + std::exp(-x));
    default: return x;
  }
}

Estimate activate(tw_activation activation, Estimate x) {
  if (activation == TW_ACTIVATION_NONE) return x;
  const double y = activate(activation, x.value);
  // An infinity that comes out finite comes out exact.
  return {y, std::isfinite(x.value) ? kSteepestActivation * x.magnitude + std::fabs(y) : 0};
}

void add(Estimate &sum, Estimate term) {
  sum.value += term.value;
  sum.magnitude += term.magnitude;
}

Estimate exactly(double value) { return {value, std::fabs(value)}; }

enum class Side { Input, Weight };

// The step is NaN unless all the values are finite. A weight's step is rounded up to 11 bits.
double step_of(std::span<const double> block, Side side) {
  double largest = 0;
  for (const double value : block) {
    if (!std::isfinite(value)) return NAN;
    largest = std::max(largest, std::fabs(value));
  }
  const double step = largest / 127;
  if (side == Side::Input || step == 0) return step;
  const double unit = std::ldexp(1, std::max(std::ilogb(step) - 10, -149));
  return std::ceil(step / unit) * unit;
}

// Replaces each value by `change(value, step)`, with the step of its block.
template <class Change>
void change_by_step(Values &lines, int64_t depth, Side side, const Change &change) {
  for (auto line = lines.begin(); line != lines.end(); line += depth) {
    for (int64_t first = 0; first < depth; first += kBlock) {
      const std::span<double> block(line + first, std::min(kBlock, depth - first));
      const double step = step_of(block, side);
      if (step == 0) continue;
      for (double &value : block) value = change(value, step);
    }
  }
}

// If both operands repeat along the depth, all terms of a sum are equal and its errors pile up.
// Then only the worst case holds, which is half an epsilon for each.
double error_growth(const Product &product) {
  // A quantized layer keeps only 22 bits of the input's steps, and rounds once for each block.
  if (product.spec.types.call == Call::QuantizedLayer) {
    return 2 + static_cast<double>(product.spec.k / kBlock) / (2 * kEpsilons);
  }
  const tw_view a = product.a.view(), b = product.b.view();
  if (a.strides[a.ndim - 1] != 0 || b.strides[b.ndim - 2] != 0) return 1;
  return 1 + static_cast<double>(product.spec.k) / (2 * kEpsilons);
}

// Of each matrix in a batch.
Values transposed(const Values &values, int64_t rows, int64_t columns) {
  Values result(values.size());
  for (int64_t start = 0; start < std::ssize(values); start += rows * columns) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j)
        result[start + j * rows + i] = values[start + i * columns + j];
    }
  }
  return result;
}

// Where element `index` of `shape` comes from, in an array of shape `source` that is broadcast.
int64_t source_index(int64_t index, const Shape &shape, const Shape &source) {
  int64_t found = 0, stride = 1;
  for (auto from = source.rbegin(), to = shape.rbegin(); from != source.rend(); ++from, ++to) {
    if (*from != 1) found += index % *to * stride;
    index /= *to;
    stride *= *from;
  }
  return found;
}

Interval interval_of(tw_dtype dtype, Estimate estimate) {
  const auto [value, magnitude] = estimate;
  if (dtype == TW_INT32 || !std::isfinite(value)) return {value, value};
  const double error = dtype == TW_FLOAT64 ? kEpsilons * DBL_EPSILON * magnitude + DBL_MIN
                                           : kEpsilons * FLT_EPSILON * magnitude + FLT_MIN;
  // So a result of 16 bits may be rounded to them only once.
  return {rounded(dtype, value - error), rounded(dtype, value + error)};
}

}  // namespace

std::vector<Interval> expected_result(const Product &product) {
  const Case &spec = product.spec;
  const int64_t m = spec.m, n = spec.n, k = spec.k;
  Values a = product.a.values(), b = transposed(product.b.values(), k, n);
  if (spec.types.call == Call::QuantizedLayer) {
    const auto quantize = [](double value, double step) { return std::round(value / step) * step; };
    change_by_step(a, k, Side::Input, quantize);
    change_by_step(b, k, Side::Weight, quantize);
  }

  const double beta = spec.scatter && spec.types.is_layer() ? 1 : spec.beta;
  std::vector<Estimate> c;
  for (const double before : product.c_before) c.push_back(exactly(beta == 0 ? 0 : beta * before));

  const Shape batch = spec.batch();
  Shape shape = batch;
  shape.insert(shape.end(), {m, n});
  const auto dot_product = spec.types.c == TW_FLOAT64 ? dot<long double> : dot<double>;
  const double growth = error_growth(product);
  for (int64_t row = 0; row < count_of(batch) * m; ++row) {
    const int64_t a_row = spec.gather ? static_cast<int64_t>(product.gather->get(row))
                                      : source_index(row / m, batch, spec.a_batch) * m + row % m;
    const int64_t c_row = spec.scatter ? static_cast<int64_t>(product.scatter->get(row)) : row;
    const int64_t b_matrix = source_index(row / m, batch, spec.b_batch);
    for (int64_t column = 0; column < n; ++column) {
      Estimate sum = dot_product(a.data() + a_row * k, b.data() + (b_matrix * n + column) * k, k);
      sum = {spec.alpha * sum.value, std::fabs(spec.alpha) * sum.magnitude * growth};
      if (const auto &bias = product.bias)
        add(sum, exactly(bias->get(source_index(row * n + column, shape, bias->shape()))));
      Estimate &element = c[c_row * n + column];
      if (spec.scatter) {
        add(element, activate(spec.activation, sum));
        // The terms may all have one sign here, so each addition has its own rounding counted.
        element.magnitude += std::fabs(element.value) / (2 * kEpsilons);
      } else {
        add(sum, element);
        element = activate(spec.activation, sum);
      }
    }
  }

  std::vector<Interval> intervals;
  for (const Estimate &element : c) intervals.push_back(interval_of(spec.types.c, element));
  return intervals;
}

void remove_ties(Product &product) {
  const int64_t n = product.spec.n, k = product.spec.k;
  const auto unless_tie = [](double value, double step) {
    return std::fabs(std::fabs(value / step - std::round(value / step)) - 0.5) < 3e-4 ? 0 : value;
  };
  // Where elements repeat, they do so along a whole line or in equal lines, and stay consistent.
  Values a = product.a.values(), b = transposed(product.b.values(), k, n);
  change_by_step(a, k, Side::Input, unless_tie);
  change_by_step(b, k, Side::Weight, unless_tie);
  product.a.assign(a);
  product.b.assign(transposed(b, n, k));
}
