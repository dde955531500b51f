// Recognizes attention that is spelled out as softmax(scores) @ v, where the scores are q @ k.T
// after any scalings, a soft cap, additions and masked fills. The steps may be separated by
// reshapes of the leading dimensions, and by roundings to a narrower float, which the fused kernel
// leaves out.
#include <cmath>

#include "model/graph/primitives/attention.h"
#include "model/graph/primitives/elementwise.h"
#include "model/graph/primitives/products.h"
#include "model/graph/primitives/reduction.h"
#include "model/graph/primitives/views.h"
#include "model/passes/broadcasts.h"
#include "model/passes/matching.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

using enum Function;

// Bounds the search among the nodes between a softmax and the product of its scores.
constexpr int kMostVisits = 48;

bool is_float(Value x) { return info(x.dtype()).kind == DTypeKind::Float; }

bool is_plain_product(Value x) {
  const auto *op = x.as<MatMul>();
  return op && *op == MatMul{} && x.node().inputs.size() == 2 && is_float(x);
}

// Whether `x` has the matrices of its input, perhaps rounded or under other leading dimensions.
bool keeps_matrices(Value x) {
  const Value from = x.input(0);
  if (x.as<Cast>()) return is_float(from) && is_float(x) && info(x.dtype()).size > 1;
  return x.as<Reshape>() && x.ndim() >= 2 && from.ndim() >= 2 && x.size(-1) == from.size(-1) &&
         x.size(-2) == from.size(-2);
}

// Whether `x` needs no broadcasting in the first `count` dimensions of `result`.
bool spans(Value x, Value result, int count) {
  if (x.ndim() != result.ndim()) return false;
  for (int dim = 0; dim < count; ++dim) {
    if (x.size(dim) == 1 && result.size(dim) != 1) return false;
  }
  return true;
}

// `x` broadcasts to the leading dimensions of `from`. Gives it those of `to` instead.
Value with_leading_dims(Value x, Value from, Value to) {
  if (!x) return x;
  x = with_rank(x, 2);
  const auto shape_under = [&](Value model) {
    Shape shape = model.shape();
    std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
    return shape;
  };
  return reshape_broadcast(x, shape_under(from), shape_under(to));
}

// Scores that are `scale * q @ transposed_k + bias` where `mask` holds, and elsewhere `fill`.
// Unless `cap` is 0, they have `cap * tanh(scale * q @ transposed_k)` in the place of the product.
struct Scores {
  Value q, transposed_k, bias{}, mask{};
  double scale = 1, fill = -INFINITY, cap = 0;
};

class Matcher {
 public:
  std::optional<Scores> match(Value x) {
    if (++visits_ > kMostVisits) return std::nullopt;
    if (is_plain_product(x)) return Scores{x.input(0), x.input(1)};
    if (keeps_matrices(x)) return match_reshaped(x);
    const auto *op = x.as<Elementwise>();
    if (!op || !is_float(x)) return std::nullopt;
    if (op->function == Tanh) return match_capped(x);
    const size_t first = op->function == Where ? 1 : 0;
    if (x.node().inputs.size() != first + 2) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const Value operand = x.input(first + side), other = x.input(first + 1 - side);
      std::optional<Scores> scores = spans(operand, x, x.ndim()) ? match(operand) : std::nullopt;
      if (scores && extend(*scores, x, other, side == 0)) return scores;
    }
    return std::nullopt;
  }

 private:
  std::optional<Scores> match_capped(Value x) {
    std::optional<Scores> scores = match(x.input(0));
    if (!scores || scores->bias || scores->mask || scores->cap != 0) return std::nullopt;
    scores->cap = 1;
    return scores;
  }

  std::optional<Scores> match_reshaped(Value x) {
    std::optional<Scores> scores = match(x.input(0));
    if (!scores) return scores;
    for (Value *part : {&scores->q, &scores->transposed_k, &scores->bias, &scores->mask}) {
      *part = with_leading_dims(*part, x.input(0), x);
    }
    return scores;
  }

  // Takes in `x`, which combines the scores with `other`. Returns false if that is impossible.
  static bool extend(Scores &scores, Value x, Value other, bool are_first) {
    const Function function = x.as<Elementwise>()->function;
    const std::optional<double> number = number_of(other);
    if (function == Where) {
      return number && fill(scores, are_first ? x.input(0) : ~x.input(0), *number);
    }
    if (scores.mask) return false;
    if (function == Add || (function == Subtract && are_first)) {
      const Value term = function == Add ? other : -other;
      scores.bias = scores.bias ? scores.bias + term : term;
      return true;
    }
    if (function != Multiply && !(function == Divide && are_first)) return false;
    if (scores.cap != 0) {
      if (!number) return false;
      scores.cap *= function == Multiply ? *number : 1 / *number;
      if (!is_moderate(scores.cap)) return false;
    } else if (number && std::isnormal(*number)) {
      scores.scale *= function == Multiply ? *number : 1 / *number;
    } else if (other.ndim() == 0 || other.size(-1) == 1) {
      scores.q = apply(function, {scores.q, other});
    } else {
      return false;
    }
    if (scores.bias) scores.bias = apply(function, {scores.bias, other});
    return true;
  }

  static bool fill(Scores &scores, Value is_kept, double score) {
    if (!scores.mask && absorbs_scores(score)) {
      // In this form, a later addition can still be taken in.
      const tw_dtype dtype = working_dtype(scores.q.dtype());
      const Value kept = scores.bias ? scores.bias : literal(is_kept.graph(), 0.0, dtype);
      scores.bias = where(is_kept, kept, literal(is_kept.graph(), score, dtype));
      return true;
    }
    if (!std::isfinite(score) || (scores.mask && scores.fill != score)) return false;
    scores.mask = scores.mask ? scores.mask & is_kept : is_kept;
    scores.fill = score;
    return true;
  }

  int visits_ = 0;
};

Value recognize(Value value) {
  if (!is_plain_product(value)) return {};
  Value weights = value.input(0);
  if (!spans(weights, value, value.ndim() - 2)) return {};
  while (weights.uses() == 1 && keeps_matrices(weights)) weights = weights.input(0);
  const auto *op = weights.as<Softmax>();
  if (!op || op->takes_log || op->dim != weights.ndim() - 1 || weights.uses() != 1) return {};

  const std::optional<Scores> scores = Matcher().match(weights.input(0));
  if (!scores) return {};
  const Value v = with_leading_dims(value.input(1), value, weights);
  for (const Value x : {scores->q, scores->transposed_k, v, weights}) {
    if (working_dtype(x.dtype()) != value.dtype()) return {};
  }
  // Products are faster with weights, which they pack.
  if (scores->transposed_k.node().is_constant || v.node().is_constant) return {};
  const Value k = transpose(scores->transposed_k, -2, -1);
  return attend({scores->q, k, v, scores->mask, scores->bias}, {.scale = scores->scale,
                                                                .hidden_score = scores->fill,
                                                                .zeroes_masked = op->zeroes_masked,
                                                                .cap = scores->cap});
}

}  // namespace

void recognize_attention(Graph &graph) { rewrite(graph, recognize); }

}  // namespace tw::model
