#include "ops/elementwise/cpu/loops.h"

#include <math.h>

#include "backend/cpu/target.h"
#include "ops/activations.h"
#include "ops/elementwise/cpu/loop_forms.h"
#include "ops/elementwise/cpu/move.h"
#include "ops/elementwise/cpu/scalar.h"

namespace tw::elementwise {
namespace {

using enum Function;

// A bool from outside may be any byte, and all but 0 are true.
using Bool = uint8_t;

template <class T>
Loop selection() {
  return mixed<T, Bool, T, T>([](Bool condition, T a, T b) { return condition ? a : b; });
}

template <class T>
Loop comparison(Function function) {
  if (function == Equal) return mixed<Bool, T, T>([](T a, T b) { return a == b; });
  if (function == Less) return mixed<Bool, T, T>([](T a, T b) { return a < b; });
  return mixed<Bool, T, T>([](T a, T b) { return a <= b; });
}

Loop bool_loop(Function function) {
  using V = Simd<Target, Bool>::Vector;
  switch (function) {
    case Not: return unary<Bool>([](V x) { return V(x == 0) & 1; });
    case And:
    case Multiply:
    case Minimum: return binary<Bool>([](V a, V b) { return V((a != 0) & (b != 0)) & 1; });
    case Or:
    case Maximum: return binary<Bool>([](V a, V b) { return V((a | b) != 0) & 1; });
    case Xor: return binary<Bool>([](V a, V b) { return V((a == 0) != (b == 0)) & 1; });
    case Equal: return binary<Bool>([](V a, V b) { return V((a == 0) == (b == 0)) & 1; });
    case Less: return binary<Bool>([](V a, V b) { return V((a == 0) & (b != 0)) & 1; });
    case LessEqual: return binary<Bool>([](V a, V b) { return V((a == 0) | (b != 0)) & 1; });
    default: return selection<Bool>();
  }
}

// Arithmetic is on unsigned integers, which wrap around.
Loop integer_loop(Function function) {
  using T = int64_t;
  using V = Simd<Target, T>::Vector;
  using U = Simd<Target, uint64_t>::Vector;
  switch (function) {
    case Negate: return unary<uint64_t>([](U x) { return -x; });
    case Abs: return unary<uint64_t>([](U x) { return V(x) < 0 ? -x : x; });
    case Not: return unary<T>([](V x) { return ~x; });
    case Add: return binary<uint64_t>([](U a, U b) { return a + b; });
    case Subtract: return binary<uint64_t>([](U a, U b) { return a - b; });
    case Multiply: return binary<uint64_t>([](U a, U b) { return a * b; });
    case Divide: return each_pair<T, T, scalar::divide>;
    case FloorDivide: return each_pair<T, T, scalar::floor_divide>;
    case Fmod: return each_pair<T, T, scalar::fmod>;
    case Remainder: return each_pair<T, T, scalar::remainder>;
    case Power: return each_pair<T, T, scalar::power>;
    case Gcd: return each_pair<T, T, scalar::gcd>;
    case Minimum: return binary<T>([](V a, V b) { return a < b ? a : b; });
    case Maximum: return binary<T>([](V a, V b) { return a > b ? a : b; });
    case And: return binary<T>([](V a, V b) { return a & b; });
    case Or: return binary<T>([](V a, V b) { return a | b; });
    case Xor: return binary<T>([](V a, V b) { return a ^ b; });
    case ShiftLeft: return binary<uint64_t>([](U a, U b) { return b < 64 ? a << (b & 63) : U{}; });
    case ShiftRight: return binary<T>([](V a, V b) { return a >> (U(b) < 64 ? b : V{} + 63); });
    case Where: return selection<T>();
    default: return comparison<T>(function);
  }
}

// These functions are computed in float64, one element at a time.
template <class T>
Loop library_loop(Function function) {
  switch (function) {
    case Log2: return each_one<T, double, ::log2>;
    case Log10: return each_one<T, double, ::log10>;
    case Tan: return each_one<T, double, ::tan>;
    case Asin: return each_one<T, double, ::asin>;
    case Acos: return each_one<T, double, ::acos>;
    case Atan: return each_one<T, double, ::atan>;
    case Sinh: return each_one<T, double, ::sinh>;
    case Cosh: return each_one<T, double, ::cosh>;
    case Asinh: return each_one<T, double, ::asinh>;
    case Acosh: return each_one<T, double, ::acosh>;
    case Atanh: return each_one<T, double, ::atanh>;
    case Erfc: return each_one<T, double, ::erfc>;
    case Erfinv: return each_one<T, double, scalar::erfinv>;
    case Lgamma: return each_one<T, double, scalar::lgamma>;
    case Digamma: return each_one<T, double, scalar::digamma>;
    case FloorDivide: return each_pair<T, T, scalar::floor_divide>;
    case Fmod: return each_pair<T, double, ::fmod>;
    case Remainder: return each_pair<T, double, scalar::remainder>;
    case Atan2: return each_pair<T, double, ::atan2>;
    default: return each_pair<T, double, ::hypot>;
  }
}

// These two give the loops that differ between float32 and float64.
Loop float32_loop(Function function) {
  using S = Simd<Target, float>;
  using V = S::Vector;
  using Math = VectorMath<S>;
  switch (function) {
    case Floor: return mixed<float, float>([](float x) { return __builtin_floorf(x); });
    case Ceil: return mixed<float, float>([](float x) { return __builtin_ceilf(x); });
    case Round: return mixed<float, float>([](float x) { return __builtin_nearbyintf(x); });
    case Trunc: return mixed<float, float>([](float x) { return __builtin_truncf(x); });
    case Exp: return unary<float>([](V x) { return Math::full_exp(x); });
    case Expm1: return unary<float>([](V x) { return Math::expm1(x); });
    case Log: return unary<float>([](V x) { return Math::log(x); });
    case Log1p: return unary<float>([](V x) { return Math::log1p(x); });
    case Sin: return unary<float>([](V x) { return Math::sin(x); });
    case Cos: return unary<float>([](V x) { return Math::cos(x); });
    case Erf: return unary<float>([](V x) { return Math::erf(x); });
    case Power: return each_pair<float, float, ::powf>;
    default: return library_loop<float>(function);
  }
}

Loop float64_loop(Function function) {
  switch (function) {
    case Floor: return each_one<double, double, ::floor>;
    case Ceil: return each_one<double, double, ::ceil>;
    case Round: return each_one<double, double, ::nearbyint>;
    case Trunc: return each_one<double, double, ::trunc>;
    case Exp: return each_one<double, double, ::exp>;
    case Expm1: return each_one<double, double, ::expm1>;
    case Log: return each_one<double, double, ::log>;
    case Log1p: return each_one<double, double, ::log1p>;
    case Sin: return each_one<double, double, ::sin>;
    case Cos: return each_one<double, double, ::cos>;
    case Erf: return each_one<double, double, ::erf>;
    case Power: return each_pair<double, double, ::pow>;
    default: return library_loop<double>(function);
  }
}

template <class T>
Loop real_loop(Function function) {
  using S = Simd<Target, T>;
  using V = typename S::Vector;
  using Bits = typename S::Mask;
  static constexpr auto kSign = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>{1}
                                << (8 * sizeof(T) - 1);
  if (is_comparison(function)) return comparison<T>(function);
  switch (function) {
    case Negate: return unary<T>([](V x) { return -x; });
    case Abs: return unary<T>([](V x) { return V(Bits(x) & ~kSign); });
    case Sqrt: return unary<T>([](V x) { return V(Target::sqrt(x)); });
    case Rsqrt: return unary<T>([](V x) { return 1 / V(Target::sqrt(x)); });
    case Tanh: return unary<T>([](V x) { return VectorMath<S>::tanh(x); });
    case Sigmoid: return unary<T>([](V x) { return Activations<S>::sigmoid(x); });
    case Hardswish: return unary<T>([](V x) { return Activations<S>::hardswish(x); });
    case Silu: return unary<T>([](V x) { return Activations<S>::silu(x); });
    case Gelu: return unary<T>([](V x) { return Activations<S>::gelu(x); });
    case GeluTanh: return unary<T>([](V x) { return Activations<S>::gelu_tanh(x); });
    case CopySign:
      return binary<T>([](V a, V b) { return V((Bits(a) & ~kSign) | (Bits(b) & kSign)); });
    case Add: return binary<T>([](V a, V b) { return a + b; });
    case Subtract: return binary<T>([](V a, V b) { return a - b; });
    case Multiply: return binary<T>([](V a, V b) { return a * b; });
    case Divide: return binary<T>([](V a, V b) { return a / b; });
    // A NaN in either operand passes through.
    case Minimum: return binary<T>([](V a, V b) { return b != b ? b : b < a ? b : a; });
    case Maximum: return binary<T>([](V a, V b) { return b != b ? b : b > a ? b : a; });
    case Where: return selection<T>();
    default: return sizeof(T) == 4 ? float32_loop(function) : float64_loop(function);
  }
}

Loop loop_of_function(Function function, tw_dtype dtype) {
  switch (dtype) {
    case TW_BOOL: return bool_loop(function);
    case TW_INT64: return integer_loop(function);
    case TW_FLOAT32: return real_loop<float>(function);
    default: return real_loop<double>(function);
  }
}

Loop loop_of_wrapping(int64_t size) {
  constexpr auto same = [](int64_t x) { return x; };
  switch (size) {
    case 1: return mixed<uint8_t, int64_t>(same);
    case 2: return mixed<uint16_t, int64_t>(same);
    case 4: return mixed<uint32_t, int64_t>(same);
    default: return mixed<uint64_t, int64_t>(same);
  }
}

void rotate_rows(Tile x, Tile cos, Tile sin, Tile y, int64_t rows, int64_t half) {
  using S = Simd<Target, float>;
  const int64_t apart = half * int64_t{sizeof(float)};
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector<S>(half, [&](int64_t first, int64_t count) TW_INLINE_LAMBDA {
      const auto load = [&](Tile from, int64_t offset) TW_INLINE_LAMBDA {
        return S::load(from.data + row * from.row_stride + offset, count);
      };
      const int64_t second = first + apart;
      const auto a = load(x, first), b = load(x, second);
      std::byte *const to = y.data + row * y.row_stride;
      S::store(to + first, a * load(cos, first) - b * load(sin, first), count);
      S::store(to + second, b * load(cos, second) + a * load(sin, second), count);
    });
  }
}

}  // namespace

template <size_t kSet>
const Loops &CompiledLoops::get() {
  static constexpr Loops kLoops = {loop_of_function, loop_of_wrapping, move_tile, rotate_rows};
  return kLoops;
}
template const Loops &CompiledLoops::get<kTargetIndex>();

}  // namespace tw::elementwise
