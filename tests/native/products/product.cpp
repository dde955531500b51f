#include "product.h"

#include <algorithm>
#include <cinttypes>

#include "../check.h"
#include "oracle.h"
#include "random.h"

namespace {

constexpr int kGemmTypes = 7;

Shape matrices(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Shape bias_shape(const Case &spec) {
  switch (spec.bias) {
    case Bias::Row: return {spec.n};
    case Bias::Column: return {spec.m, 1};
    case Bias::Matrix: return {spec.m, spec.n};
    case Bias::Full: return matrices(spec.batch(), spec.m, spec.n);
    default: return {};
  }
}

// A view that can be rearranged without allocating.
class Operand {
 public:
  explicit Operand(const Array &array) : view_(array.view()) {
    CHECK(view_.ndim <= std::ssize(shape_));
    view_.shape = std::copy_n(view_.shape, view_.ndim, shape_) - view_.ndim;
    view_.strides = std::copy_n(view_.strides, view_.ndim, strides_) - view_.ndim;
  }
  Operand(const Operand &) = delete;

  const tw_view *view() const { return &view_; }

  void transpose() {
    std::swap(shape_[0], shape_[1]);
    std::swap(strides_[0], strides_[1]);
  }

  // Drops the last dimension, the one before it, or both, as far as there are any.
  void squeeze(bool rows, bool columns) {
    const int row = view_.ndim - 2, column = view_.ndim - 1;
    view_.ndim = 0;
    for (int dim = 0; dim <= column; ++dim) {
      if ((rows && dim == row) || (columns && dim == column)) continue;
      shape_[view_.ndim] = shape_[dim];
      strides_[view_.ndim++] = strides_[dim];
    }
  }

 private:
  tw_view view_;
  int64_t shape_[8], strides_[8];
};

template <class Options>
struct WithIndices {
  explicit WithIndices(const Product &product, int32_t max_threads) {
    options.size = sizeof options;
    options.max_threads = max_threads;
    if (product.gather) options.gather = &(gather = product.gather->view());
    if (product.scatter) options.scatter = &(scatter = product.scatter->view());
  }

  Options options{};
  tw_view gather, scatter;
};

void make_indices(std::optional<Array> &array, const Indices &indices, int64_t count) {
  array.emplace(indices.dtype, Shape{count}, indices.layout);
  // Some are in runs, as they are once sorted.
  const bool runs = one_in(3);
  for (int64_t i = 0, row = 0; i < count; ++i) {
    row = runs && !one_in(8) ? (row + between(0, 1)) % indices.rows : between(0, indices.rows - 1);
    array->set(i, static_cast<double>(row));
  }
}

// Often at the end of a row, where a kernel pads or overlaps its vectors.
void spoil(Array &array) {
  if (array.count() == 0 || one_in(2)) return;
  const int64_t anywhere = between(0, array.count() - 1);
  const int64_t columns = array.shape().empty() ? 1 : array.shape().back();
  const int64_t start = anywhere / columns * columns;
  const int64_t index = pick({anywhere, anywhere, start, start + columns - 1, array.count() - 1});
  array.set(index, pick<double>({NAN, INFINITY, -INFINITY}));
}

}  // namespace

const std::vector<Types> &all_types() {
  static const std::vector<Types> types = [] {
    std::vector<Types> all = {
        {Call::Gemm, TW_FLOAT64, TW_FLOAT64, TW_FLOAT64},
        {Call::Gemm, TW_FLOAT32, TW_FLOAT32, TW_FLOAT32},
        {Call::Gemm, TW_FLOAT32, TW_FLOAT16, TW_FLOAT32},
        {Call::Gemm, TW_FLOAT32, TW_BFLOAT16, TW_FLOAT32},
        {Call::Gemm, TW_FLOAT16, TW_FLOAT16, TW_FLOAT16},
        {Call::Gemm, TW_BFLOAT16, TW_BFLOAT16, TW_BFLOAT16},
        {Call::Gemm, TW_INT8, TW_INT8, TW_INT32},
        {Call::Layer, TW_FLOAT64, TW_FLOAT64, TW_FLOAT64},
    };
    for (const Call call : {Call::Layer, Call::QuantizedLayer}) {
      for (const tw_dtype weight : {TW_FLOAT32, TW_FLOAT16, TW_BFLOAT16}) {
        for (const tw_dtype x : {TW_FLOAT32, TW_FLOAT16, TW_BFLOAT16})
          all.push_back({call, x, weight, x});
      }
    }
    return all;
  }();
  return types;
}

Types random_types() {
  const int64_t last = std::ssize(all_types()) - 1;
  return all_types()[one_in(2) ? between(0, kGemmTypes - 1) : between(kGemmTypes, last)];
}

Types plain_floats(bool may_be_layer) {
  const tw_dtype dtype = pick({TW_FLOAT32, TW_FLOAT64});
  return {may_be_layer && one_in(3) ? Call::Layer : Call::Gemm, dtype, dtype, dtype};
}

void Case::randomize_epilogue() {
  if (types.is_integer()) return;
  if (one_in(2)) activation = static_cast<tw_activation>(between(TW_RELU, TW_SIGMOID));
  if (types.is_layer()) {
    bias = pick({Bias::None, Bias::Row, Bias::Row});
    bias_dtype = pick({TW_FLOAT64, TW_FLOAT32, TW_FLOAT16, TW_BFLOAT16});
  } else {
    alpha = pick({1.0, 1.0, 1.0, 1.0, 0.125, -0.5, 0.3, 0.0});
    beta = pick({0.0, 0.0, 0.0, 1.0, 1.0, -1.7});
    bias = pick({Bias::None, Bias::None, Bias::None, Bias::Row, Bias::Row, Bias::Column,
                 Bias::Scalar, Bias::Matrix, Bias::Full});
  }
}

void Case::randomize_layouts() {
  for (Layout *layout : {&a_layout, &b_layout, &bias_layout}) *layout = Layout::random(true);
  c_layout = Layout::random(false);
}

Shape Case::batch() const {
  const bool a_is_longer = a_batch.size() > b_batch.size();
  Shape both = a_is_longer ? a_batch : b_batch;
  const Shape &other = a_is_longer ? b_batch : a_batch;
  std::transform(other.rbegin(), other.rend(), both.rbegin(), both.rbegin(),
                 [](int64_t left, int64_t right) { return left == 1 ? right : left; });
  return both;
}

Product::Product(const Case &wanted)
    : spec(wanted),
      a(spec.types.a, matrices(spec.a_batch, spec.gather ? spec.gather->rows : spec.m, spec.k),
        spec.a_layout),
      b(spec.types.b, matrices(spec.b_batch, spec.k, spec.n), spec.b_layout),
      c(spec.types.c, matrices(spec.batch(), spec.scatter ? spec.scatter->rows : spec.m, spec.n),
        spec.c_layout, Array::Filler::Output) {
  // Each row of A and each column of B gets a quantization step of its own.
  a.randomize(static_cast<int>(spec.a_batch.size()));
  b.randomize(static_cast<int>(spec.b_batch.size()) + 1);
  c.randomize();
  if (spec.bias != Bias::None) {
    bias.emplace(spec.bias_dtype, bias_shape(spec), spec.bias_layout).randomize();
  }
  if (spec.gather) make_indices(gather, *spec.gather, spec.m);
  if (spec.scatter) make_indices(scatter, *spec.scatter, spec.m);

  const bool quantized = spec.types.call == Call::QuantizedLayer;
  if (quantized) remove_ties(*this);
  if (spec.spoiled && !spec.types.is_integer()) {
    spoil(a);
    if (!quantized) spoil(b);
    if (bias) spoil(*bias);
    spoil(c);
  }

  const bool reads_c = spec.beta != 0 || (scatter && spec.types.is_layer());
  switch (spec.alias) {
    case Alias::A: c_before = a.values(); break;
    case Alias::B: c_before = b.values(); break;
    case Alias::Bias: c_before = bias->values(); break;
    case Alias::None:
      c_before = reads_c ? c.values() : Values(c.count(), spec.types.is_integer() ? 12345 : NAN);
  }
  c.assign(c_before);
}

Layer Product::make_layer(const char *kernel, int32_t max_threads) const {
  tw_linear_options options{};
  options.size = sizeof options;
  options.kernel = kernel;
  options.activation = spec.activation;
  options.max_threads = max_threads;
  if (spec.types.call == Call::QuantizedLayer) options.quantize = TW_INT8;
  Operand weight(b);
  weight.transpose();
  const tw_view bias_view = bias ? bias->view() : tw_view{};
  tw_linear *layer;
  tw_error failure;
  const tw_status status =
      tw_linear_new(weight.view(), bias ? &bias_view : nullptr, &options, &layer, &failure);
  require(status == TW_OK, kernel, failure.message);
  return Layer(layer);
}

tw_status Product::apply(const Layer &layer, int32_t max_threads) {
  const WithIndices<tw_apply_options> call(*this, max_threads);
  Operand x(spec.alias == Alias::A ? c : a), y(c);
  x.squeeze(spec.a_is_vector, false);
  y.squeeze(spec.a_is_vector, false);
  return tw_linear_apply(layer.get(), x.view(), y.view(), &call.options, &error);
}

tw_status Product::run(const char *kernel, int32_t max_threads) {
  c.assign(c_before);
  if (spec.types.is_layer()) return apply(make_layer(kernel, max_threads), max_threads);

  Operand left(spec.alias == Alias::A ? c : a), right(spec.alias == Alias::B ? c : b), out(c);
  Operand addend(bias && spec.alias != Alias::Bias ? *bias : c);
  left.squeeze(spec.a_is_vector, false);
  right.squeeze(false, spec.b_is_vector);
  out.squeeze(spec.a_is_vector, spec.b_is_vector);
  addend.squeeze(spec.a_is_vector, spec.b_is_vector);
  WithIndices<tw_gemm_options> call(*this, max_threads);
  call.options.bias = bias ? addend.view() : nullptr;
  call.options.kernel = kernel;
  call.options.activation = spec.activation;
  return tw_gemm(spec.alpha, left.view(), right.view(), spec.beta, out.view(), &call.options,
                 &error);
}

void Product::verify(const std::vector<const char *> &kernels) {
  const std::vector<Interval> expected = expected_result(*this);
  for (const char *kernel : kernels) {
    require(run(kernel) == TW_OK, kernel, error.message);
    const Values found = c.values();
    for (int64_t i = 0; i < c.count(); ++i) {
      if (expected[i].contains(found[i])) continue;
      char complaint[200];
      snprintf(complaint, sizeof complaint,
               "row %" PRId64 ", column %" PRId64 " is %.17g, not from %.17g to %.17g", i / spec.n,
               i % spec.n, found[i], expected[i].low, expected[i].high);
      require(false, kernel, complaint);
    }
    require(c.filler_is_intact(), kernel, "something was written between the elements of C");
  }
}

void Product::require(bool condition, const char *kernel, const char *complaint) const {
  if (condition) return;
  constexpr const char *kCalls[] = {"tw_gemm", "a layer", "a quantized layer"};
  fprintf(stderr, "%s, on %s: %s\n", kCalls[static_cast<int>(spec.types.call)], kernel, complaint);
  fprintf(stderr, "  alpha %g, beta %g, activation %d, alias %d, vectors %d %d, spoiled %d\n",
          spec.alpha, spec.beta, spec.activation, static_cast<int>(spec.alias), spec.a_is_vector,
          spec.b_is_vector, spec.spoiled);
  fprintf(stderr, "  A: %s\n  B: %s\n  C: %s\n", a.describe().c_str(), b.describe().c_str(),
          c.describe().c_str());
  if (bias) fprintf(stderr, "  bias: %s\n", bias->describe().c_str());
  if (gather) fprintf(stderr, "  gather: %s\n", gather->describe().c_str());
  if (scatter) fprintf(stderr, "  scatter: %s\n", scatter->describe().c_str());
  exit(1);
}
