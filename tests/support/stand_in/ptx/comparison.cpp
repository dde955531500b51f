// setp and set.
#include <cmath>

#include "ptx/instructions.h"

namespace standin::ptx {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : unsigned { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

unsigned take_comparison(Statement &s, Type type) {
  // In each list, the comparison at position i holds for the outcomes in the bits of i + 1.
  if (const auto ordered = s.take_any({"lt", "eq", "le", "gt", "ne", "ge", "num"})) {
    return *ordered + 1;
  }
  if (!type.is_float()) return s.require_any({"lo", "eq", "ls", "hi", "ne", "hs"}) + 1;
  if (s.take("nan")) return kUnordered;
  return (s.require_any({"ltu", "equ", "leu", "gtu", "neu", "geu"}) + 1) | kUnordered;
}

template <class Number>
Outcome compare(Number a, Number b) {
  return a < b ? kLess : a > b ? kGreater : a == b ? kEqual : kUnordered;
}

// The optional last step, which joins the result with another predicate.
enum Join { kAnd, kOr, kXor, kNone };

bool join(int how, bool a, bool b) {
  return how == kAnd ? a && b : how == kOr ? a || b : how == kXor ? a != b : a;
}

}  // namespace

Decoded decode_comparison(Statement &s) {
  if (s.opcode() != "setp" && s.opcode() != "set") return std::nullopt;
  const Type result = s.opcode() == "set" ? s.take_type() : kPredicate, type = s.take_type();
  const uint64_t truth = result.is_float() ? encode_float(result, 1) : result.mask();
  const unsigned accepted = take_comparison(s, type);
  const bool flushes = type == kF32 && s.take("ftz");
  const int how = s.take_any({"and", "or", "xor"}).value_or(kNone);
  const bool is_inverted = how != kNone && s.take_inversion(3);

  // A second target gets the opposite comparison.
  const std::vector<Register> targets = s.targets(0);
  const Register yes = targets[0], no = targets.size() > 1 ? targets[1] : kDiscarded;
  const Register a = s.source(1, type), b = s.source(2, type);
  const Register c = how == kNone ? kDiscarded : s.source(3, kPredicate);

  const auto real = [=](uint64_t x) {
    return decode_float(type, flushes ? flush_subnormal(x) : x);
  };
  return Instruction{[=](Warp &warp, Mask mask) {
    for (const int lane : LanesOf{mask}) {
      const uint64_t x = warp[a][lane], y = warp[b][lane];
      const bool holds = accepted & (type.is_float() ? compare(real(x), real(y))
                                                     : compare(type.integer(x), type.integer(y)));
      const bool other = (warp[c][lane] & 1) != is_inverted;
      warp[yes][lane] = join(how, holds, other) ? truth : 0;
      warp[no][lane] = join(how, !holds, other);
    }
  }};
}

}  // namespace standin::ptx
