// Moves the elementwise operations that follow a MatMul or a Convolution into that node.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "model/graph/primitives/convolution.h"
#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/reduction.h"
#include "model/graph/primitives/views.h"
#include "model/passes/matching.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"
#include "ops/activation_codes.h"

namespace tw::model {
namespace {

constexpr size_t kMostViews = 4;
constexpr double kLargestMergedAddend = 1024;

// Factors this near to 1 leave any weight from 1e-34 to 1e35 a normal float32, so they are folded
// without a second read of the weights.
constexpr double kLargestMildFactor = 1024;

bool is_packed_layer(Value y) { return y.as<MatMul>() && transposed_from(y.input(1)).as<Packed>(); }

// Returns the largest magnitude in a constant, or NaN if it has a NaN or can't be computed.
double largest_in(Value x, const Evaluate &evaluate) try {
  if (count_of(x.shape()) == 0) return NAN;
  if (const std::optional<double> number = number_of(x)) return std::fabs(*number);
  const Value largest = cast(reduce(Combine::Maximum, flatten(abs(x)), {0}), TW_FLOAT64);
  return *reinterpret_cast<const double *>(evaluate(largest).data());
} catch (const Error &error) {
  // A bad index or a division by zero may lie in a branch that no run takes.
  if (error.status() != TW_ERR_INDEX && error.status() != TW_ERR_ARGUMENT) throw;
  return NAN;
}

// Whether the weights may take the factors that the program applies to the sums. An infinite factor
// would turn a sum of infinities of both signs into NaN, and an extreme one could overflow the
// weights or flush them to zero. Only the largest factor counts, since trained batch norms have
// dead channels, whose results are negligible beside the others.
bool can_fold(Value factors, Value weight, const Evaluate &evaluate) {
  const double factor = largest_in(factors, evaluate);
  if (factor == 0) return true;
  if (!is_moderate(factor)) return false;
  const bool is_mild = factor <= kLargestMildFactor && factor >= 1 / kLargestMildFactor;
  return (is_mild && !stored_rows(weight).empty()) ||
         is_moderate(factor * largest_in(weight, evaluate));
}

Shape part_of(const Shape &shape, int begin, int end) {
  return {shape.begin() + begin, shape.begin() + end};
}

// Returns the least `end` for which the dimensions from `begin` to `end` hold `count` elements.
std::optional<int> end_of_run(const Shape &shape, int begin, Size count) {
  for (int end = begin; end <= std::ssize(shape); ++end) {
    if (count_of(part_of(shape, begin, end)) == count) return end;
  }
  return std::nullopt;
}

// A product as its only user sees it, through reshapes and permutations. The functions that change
// it return false, and change nothing, if the product can't take the operation.
class Fusion {
 public:
  static std::optional<Fusion> behind(Value seen) {
    std::vector<Value> views;
    Value x = seen;
    for (; x.uses() == 1 && (x.as<Reshape>() || x.as<Permute>()) && views.size() < kMostViews;
         x = x.input(0)) {
      views.insert(views.begin(), x);
    }
    const bool is_real = x.dtype() == TW_FLOAT32 || x.dtype() == TW_FLOAT64;
    if (x.uses() != 1 || !is_real || x.node().is_constant) return std::nullopt;
    if (const auto *op = x.as<MatMul>()) return Fusion(seen, x, views, op->epilogue, x.dim(-1));
    if (const auto *op = x.as<Convolution>()) return Fusion(seen, x, views, op->epilogue, 1);
    return std::nullopt;
  }

  // Multiplies or divides by a constant for each column, by changing the weights. 16-bit weights
  // would lose precision, and so would codes.
  bool scale(Function function, Value factor, const Evaluate &evaluate) {
    Value &weight = inputs_[1], &bias = inputs_[kBiasInput];
    if (!is_linear() || inputs_[kResidualInput] || !factor.node().is_constant ||
        !weight.node().is_constant || weight.as<Expand>() || weight.dtype() != product_.dtype()) {
      return false;
    }
    if (is_packed_layer(product_)) return false;
    const Value factors = for_each_column(factor);
    if (!factors || !can_fold(function == Function::Divide ? 1 / factor : factor, weight, evaluate))
      return false;
    if (const auto *op = product_.as<Convolution>()) {
      weight = apply(function, {weight, along_outputs(*op, weight, factors)});
    } else if (weight.as<Permute>() && weight.ndim() == 2) {  // this order saves a transposed copy
      weight = transpose(apply(function, {weight.input(0), unsqueeze(factors, 1)}), 0, 1);
    } else {
      weight = apply(function, {weight, factors});
    }
    if (bias) bias = apply(function, {bias, factors});
    return true;
  }

  bool add_bias(Value addend) {
    const Value addends = is_linear() ? for_each_column(addend) : Value();
    if (!addends) return false;
    Value &bias = inputs_[kBiasInput];
    // Programs round by adding a large number and subtracting it again, which must not cancel.
    if (bias && std::fabs(number_of(addend).value_or(0)) > kLargestMergedAddend) return false;
    bias = bias ? bias + addends : addends;
    return true;
  }

  bool add_residual(Value addend) {
    if (!is_linear() || inputs_[kResidualInput]) return false;
    addend = with_rank(addend, seen_.ndim());
    // A MatMul reads repeated rows in place. Other repeats would have to be copied.
    const bool repeats_rows =
        product_.as<MatMul>() && views_.empty() && addend.size(-1) == seen_.size(-1);
    if (addend.shape() != seen_.shape() && !repeats_rows) return false;
    addend = expand(addend, seen_.shape());
    for (size_t i = views_.size(); i-- > 0;) addend = undo(views_[i], addend);
    inputs_[kResidualInput] = addend;
    return true;
  }

  bool activate(tw_activation activation) {
    if (!is_linear()) return false;
    epilogue_.activation = activation;
    return true;
  }

  bool bound(Function function, Value limit) {
    const std::optional<Number> number = uniform_number(limit);
    if (!number || std::isnan(as_double(*number))) return false;
    const double value = as_double(*number);
    if (function == Function::Maximum) {
      epilogue_.low = std::max(epilogue_.low, value);
      epilogue_.high = std::max(epilogue_.high, value);
    } else {
      epilogue_.high = std::min(epilogue_.high, value);
    }
    return true;
  }

  Value result() const {
    product_.graph().enter(product_.node().site);  // a profile credits the product with the time
    const auto rebuilt = [&](auto op) {
      op.epilogue = epilogue_;
      return product_.graph().add(std::move(op), inputs_);
    };
    Value y = product_.as<MatMul>() ? rebuilt(MatMul{}) : rebuilt(*product_.as<Convolution>());
    for (const Value view : views_) y = y.graph().add_like(view, {y});
    return y;
  }

 private:
  Fusion(Value seen, Value product, std::vector<Value> views, Epilogue epilogue, int column_dim)
      : seen_(seen),
        product_(product),
        views_(std::move(views)),
        inputs_(product.node().inputs),
        epilogue_(epilogue),
        column_dim_(column_dim) {
    inputs_.resize(kResidualInput + 1);
  }

  bool is_linear() const { return epilogue_ == Epilogue{}; }

  // Takes `x`, which has the shape of `view`, back to the shape of what that is a view of.
  static Value undo(Value view, Value x) {
    const auto *op = view.as<Permute>();
    if (!op) return reshape(x, view.input(0).shape());
    std::vector<int> inverse(op->order.size());
    for (int dim = 0; dim < x.ndim(); ++dim) inverse[op->order[dim]] = dim;
    return permute(x, inverse);
  }

  // Returns the run of dimensions that the product's columns have become after `views`, if they
  // still are one.
  std::optional<std::pair<int, int>> column_dims(std::span<const Value> views) const {
    int begin = column_dim_, end = begin + 1;
    for (const Value view : views) {
      if (const auto *op = view.as<Permute>()) {
        const auto first = std::ranges::find(op->order, begin);
        for (int i = 0; i < end - begin; ++i) {
          if (op->order.end() - first <= i || first[i] != begin + i) return std::nullopt;
        }
        end -= begin;
        begin = static_cast<int>(first - op->order.begin());
        end += begin;
        continue;
      }
      const Shape &before = view.input(0).shape();
      const auto start = end_of_run(view.shape(), 0, count_of(part_of(before, 0, begin)));
      const auto stop =
          start ? end_of_run(view.shape(), *start, product_.size(column_dim_)) : start;
      if (!stop) return std::nullopt;
      begin = *start;
      end = *stop;
    }
    return std::pair(begin, end);
  }

  // If `x` varies only with the product's column, returns it as a vector.
  Value for_each_column(Value x) const {
    const Shape columns = {product_.size(column_dim_)};
    if (count_of(x.shape()) == 1) return expand(reshape(x, {1}), columns);
    x = with_rank(x, seen_.ndim());
    // A final permutation may part the columns, as it does the heads of attention.
    const bool is_permuted = seen_.as<Permute>() != nullptr;
    const Value seen = is_permuted ? seen_.input(0) : seen_;
    if (is_permuted) x = undo(seen_, x);
    const auto dims = column_dims(std::span(views_).first(views_.size() - is_permuted));
    if (!dims) return {};
    Shape shape(x.ndim(), 1);
    for (int dim = 0; dim < x.ndim(); ++dim) {
      if (dim >= dims->first && dim < dims->second) shape[dim] = seen.size(dim);
      if (x.size(dim) != 1 && x.size(dim) != shape[dim]) return {};
    }
    return reshape(expand(x, shape), columns);
  }

  Value seen_, product_;
  std::vector<Value> views_;  // from the product outward
  std::vector<Value> inputs_;
  Epilogue epilogue_;
  int column_dim_;
};

// Tries to fold in `function`, whose other operand, if it has one, is `other`.
bool absorb(Fusion &fusion, Function function, Value other, bool product_is_first,
            const Evaluate &evaluate) {
  switch (function) {
    case Function::Gelu: return fusion.activate(TW_GELU);
    case Function::GeluTanh: return fusion.activate(TW_GELU_TANH);
    case Function::Silu: return fusion.activate(TW_SILU);
    case Function::Hardswish: return fusion.activate(kHardswish);
    case Function::Tanh: return fusion.activate(TW_TANH);
    case Function::Sigmoid: return fusion.activate(TW_SIGMOID);
    case Function::Minimum:
    case Function::Maximum: return fusion.bound(function, other);
    case Function::Add: return fusion.add_bias(other) || fusion.add_residual(other);
    case Function::Subtract:
      return product_is_first && other.node().is_constant && fusion.add_bias(-other);
    case Function::Multiply: return fusion.scale(function, other, evaluate);
    case Function::Divide: return product_is_first && fusion.scale(function, other, evaluate);
    default: return false;
  }
}

Value fuse(Value y, const Evaluate &evaluate) {
  const auto *op = y.as<Elementwise>();
  for (size_t side = 0; op && side < 2; ++side) {
    const Value x = y.input(side);
    if (!x || x.shape() != y.shape()) continue;
    std::optional<Fusion> fusion = Fusion::behind(x);
    if (fusion && absorb(*fusion, op->function, y.input(1 - side), side == 0, evaluate)) {
      return fusion->result();
    }
  }
  return {};
}

Value without_reshape(Value x) { return x.as<Reshape>() ? x.input(0) : x; }

// Finds each f(x @ a) in f(x @ a) * (x @ b), for packed weights. With no epilogue, the two products
// can be merged, and f can be fused with the multiplication.
std::unordered_set<const Node *> find_gates(Graph &graph) {
  std::unordered_set<const Node *> gates;
  for (const Value y : graph.sort()) {
    for (size_t side = 0; side < 2 && applies(Function::Multiply, y); ++side) {
      const Value gate = y.input(side);
      if (!gate.as<Elementwise>() || gate.input(1)) continue;
      const Value a = without_reshape(gate.input(0)), b = without_reshape(y.input(1 - side));
      if (is_packed_layer(a) && is_packed_layer(b) && a.input(0) == b.input(0))
        gates.insert(&gate.node());
    }
  }
  return gates;
}

}  // namespace

void fuse_epilogues(Graph &graph, const Evaluate &evaluate) {
  const std::unordered_set<const Node *> gates = find_gates(graph);
  rewrite(graph, [&](Value y) { return gates.contains(&y.node()) ? Value() : fuse(y, evaluate); });
}

}  // namespace tw::model
