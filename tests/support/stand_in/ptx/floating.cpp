// Arithmetic in float32 and float64, on the host's floating-point unit.
#include <cfenv>
#include <cmath>
#include <type_traits>

#include "ptx/instructions.h"

namespace standin::ptx {
namespace {

template <class Float>
class Arithmetic {
 public:
  explicit Arithmetic(Statement &statement) : s_(statement) {}

  Action decode() {
    const std::string_view op = s_.opcode();
    if (op == "add") return rounded(apply<2>([](Float a, Float b) { return a + b; }));
    if (op == "sub") return rounded(apply<2>([](Float a, Float b) { return a - b; }));
    if (op == "mul") return rounded(apply<2>([](Float a, Float b) { return a * b; }));
    if (op == "fma" || op == "mad") {
      return rounded(apply<3>([](Float a, Float b, Float c) { return std::fma(a, b, c); }));
    }
    if (op == "neg") return apply<1>([](Float a) { return -a; });
    if (op == "abs") return apply<1>([](Float a) { return std::abs(a); });
    if (op == "copysign") return apply<2>([](Float a, Float b) { return std::copysign(b, a); });
    if (op == "min" || op == "max") return extreme(op == "min");

    const bool is_approximate = s_.take_any({"approx", "full"}).has_value();
    if (op == "div") return rounded(apply<2>([](Float a, Float b) { return a / b; }));
    if (op == "sqrt") return rounded(apply<1>([](Float a) { return std::sqrt(a); }));
    if (op == "rcp" && !kIsSingle && is_approximate) return coarse_reciprocal();
    if (op == "rcp") return rounded(apply<1>([](Float a) { return 1 / a; }));
    if (!is_approximate) return nullptr;
    if (op == "rsqrt") return function([](double a) { return 1 / std::sqrt(a); });
    if (op == "ex2") return function(std::exp2);
    if (op == "lg2") return function(std::log2);
    if (op == "sin") return function(std::sin);
    if (op == "cos") return function(std::cos);
    if (op == "tanh") return function(std::tanh);
    return nullptr;
  }

 private:
  static constexpr bool kIsSingle = sizeof(Float) == 4;
  static constexpr Type kType = kIsSingle ? kF32 : kF64;
  using Bits = std::conditional_t<kIsSingle, uint32_t, uint64_t>;

  template <size_t kArity, class Function>
  Action apply(Function function) {
    const bool flushes = s_.take("ftz") && kIsSingle, saturates = s_.take("sat");
    const auto flush = [=](uint64_t bits) -> Bits {
      return flushes ? flush_subnormal(bits) : bits;
    };
    const auto on_bits = [=](auto... bits) {
      const Float result = function(std::bit_cast<Float>(flush(bits))...);
      return flush(std::bit_cast<Bits>(saturates ? clamp_to_unit(result) : result));
    };
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return lanewise(on_bits, s_.target(), s_.source(I + 1, kType)...);
    }(std::make_index_sequence<kArity>{});
  }

  Action rounded(Action action) {
    const int mode = s_.take_any({"rn", "rz", "rm", "rp"}).value_or(0);
    return with_rounding(static_cast<Rounding>(mode), std::move(action));
  }

  Action function(double (*exact)(double)) {
    return apply<1>([=](Float a) { return static_cast<Float>(exact(a)); });
  }

  // A NaN loses to a number, unless the instruction has .NaN. -0 is less than +0.
  Action extreme(bool is_min) {
    return apply<2>([=, keeps_nan = s_.take("NaN")](Float a, Float b) {
      if (std::isnan(a)) return keeps_nan ? a : b;
      if (std::isnan(b)) return keeps_nan ? b : a;
      return (a == b ? std::signbit(a) : a < b) == is_min ? a : b;
    });
  }

  // rcp.approx.ftz.f64 reads and writes only the upper 32 bits.
  Action coarse_reciprocal() {
    s_.require("ftz");
    const auto upper = [](double value) {
      const uint64_t bits = std::bit_cast<uint64_t>(value) & ~kU32.mask();
      return std::isnormal(value) || !std::isfinite(value) ? std::bit_cast<double>(bits)
                                                           : std::copysign(0.0, value);
    };
    return apply<1>([=](Float a) { return static_cast<Float>(upper(1 / upper(a))); });
  }

  Statement &s_;
};

}  // namespace

Action with_rounding(Rounding rounding, Action action) {
  if (rounding == Rounding::Nearest) return action;
  const int mode = rounding == Rounding::Zero   ? FE_TOWARDZERO
                   : rounding == Rounding::Down ? FE_DOWNWARD
                                                : FE_UPWARD;
  return [=](Warp &warp, Mask mask) {
    std::fesetround(mode);
    action(warp, mask);
    std::fesetround(FE_TONEAREST);
  };
}

Action decode_floating(Statement &statement, Type type) {
  if (type == kF32) return Arithmetic<float>(statement).decode();
  if (type == kF64) return Arithmetic<double>(statement).decode();
  return nullptr;
}

}  // namespace standin::ptx
