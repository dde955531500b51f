// Recognizes rotary position embedding, x * cos + concatenate(-second half, first half) * sin,
// which would otherwise take four steps. In a program of 16 bits, it leaves out the rounding of the
// two products.
#include "model/graph/primitives/fused.h"
#include "model/graph/primitives/indexing.h"
#include "model/graph/primitives/views.h"
#include "model/passes/matching.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

namespace tw::model {
namespace {

using enum Function;

bool has_16_bits(Value x) { return x.dtype() == TW_FLOAT16 || x.dtype() == TW_BFLOAT16; }

Value unwidened(Value x) { return x.as<Cast>() && has_16_bits(x.input(0)) ? x.input(0) : x; }

// Returns the float32 value that `x` is, or that `x` was rounded from.
Value unrounded(Value x) {
  const Value narrow = unwidened(x);
  const bool rounds = narrow.as<Cast>() && has_16_bits(narrow);
  return rounds && narrow.input(0).dtype() == TW_FLOAT32 ? narrow.input(0) : x;
}

// Whether `turned` is concatenate(-b, a), for the halves a and b of the rows of `x`.
bool is_quarter_turn(Value turned, Value x) {
  const auto *op = turned.as<Concatenate>();
  if (!op || turned.node().inputs.size() != 2 || turned.dtype() != x.dtype()) return false;
  if (turned.shape() != x.shape() || op->dim != x.dim(-1)) return false;
  const Size half = turned.input(1).size(-1);
  if (!half.constant() || 2 * half != x.size(-1)) return false;
  const Value negated = has_16_bits(x) ? unrounded(turned.input(0)) : turned.input(0);
  return applies(Negate, negated) && unwidened(negated.input(0)) == slice(x, -1, half, half) &&
         turned.input(1) == slice(x, -1, 0, half);
}

// Matches `straight` as x * cos, and `crossed` as the quarter turn of x times sin.
Value rotary_of(Value straight, Value crossed, const Shape &shape) {
  if (!applies(Multiply, straight) || !applies(Multiply, crossed)) return {};
  for (const size_t i : {0, 1}) {
    for (const size_t j : {0, 1}) {
      const Value x = straight.input(i), turned = unwidened(crossed.input(j));
      if (x.shape() != shape) continue;
      if (!is_quarter_turn(turned, x) && !is_quarter_turn(turned, unwidened(x))) continue;
      const Value whole = with_rank(x, Rotary::kRank);
      return x.graph().add(Rotary{}, {whole, expand(straight.input(1 - i), whole.shape()),
                                      expand(crossed.input(1 - j), whole.shape())});
    }
  }
  return {};
}

Value recognize(Value sum) {
  if (!applies(Add, sum) || sum.dtype() != TW_FLOAT32 || sum.ndim() > Rotary::kRank) return {};
  const Value a = unrounded(sum.input(0)), b = unrounded(sum.input(1));
  const Value found = rotary_of(a, b, sum.shape());
  return found ? found : rotary_of(b, a, sum.shape());
}

}  // namespace

void recognize_rotary(Graph &graph) { rewrite(graph, recognize); }

}  // namespace tw::model
