// The ways in which a micro-kernel multiplies a segment of A by codes. Each is a struct with:
// - kSteps, kPlanes: the steps in a unit, and how many parts each element of A is split into;
// - start(header): what the sum of a segment starts from. Without it, the first step is multiply();
// - load<kStep>(unit), multiply_add<kStep>(a, codes, sum): one step;
// - total(header, sums): the segment's product as floats, before the weight's scale.
//
// Integer sums are exact, so all the integer arithmetics give the same results.
#pragma once

#include <type_traits>

#include "backend/cpu/vector.h"
#include "ops/gemm/weights/quantized/format.h"

namespace tw::gemm::quantized {
namespace {

// Adding an integer below 2^22 in magnitude to this float's bits adds it to the float's value. So a
// sum that starts from these bits needs no conversion.
constexpr float kCounter = 0x1.8p23f;
constexpr uint32_t kCounterBits = 0x4B400000;

template <class SetType, int kStepCount, int kPlaneCount>
struct Arithmetic {
  using Set = SetType;
  using Words = typename Simd<Set, uint32_t>::Vector;
  using Reals = Simd<Set, float>;
  static constexpr int kSteps = kStepCount, kPlanes = kPlaneCount;
  static constexpr int kStripRows = Set::kTileRows / kPlanes;
  static constexpr int64_t kUnitBytes = 4 * kSteps, kPlaneBytes = 2 * kUnitBytes;
  static constexpr int64_t kRecordBytes = sizeof(RecordHeader) + kPlanes * kPlaneBytes;
  static constexpr bool kIsInteger = kSteps == 4, kIsCentered = false, kHasSignedCodes = false;

  TW_INLINE static Words splat(uint32_t word) { return Simd<Set, uint32_t>::splat(word); }

  template <int kStep>
  TW_INLINE static Words load(const std::byte *unit) {
    return splat(load_scalar<uint32_t>(unit + 4 * kStep));
  }

  // Multiplies a sum that started from kCounterBits by the step. The header's `bias` is exactly
  // -kCounter * step, so a fused multiply-add rounds only once.
  TW_INLINE static auto to_float(const RecordHeader &header, Words sum) {
    const auto counted = typename Reals::Vector(sum), step = Reals::splat(header.step);
    if constexpr (requires { Set::kFusesFma; }) {
      return Reals::fma(counted, step, Reals::splat(header.bias));
    } else {
      return (counted - kCounter) * step;
    }
  }
};

// A stays in float32.
template <class Set>
struct Floats : Arithmetic<Set, 16, 1> {
  using Words = typename Floats::Arithmetic::Words;
  using Vector = typename Simd<Set, float>::Vector;

  TW_INLINE static Vector start(const RecordHeader &) { return Vector{}; }
  template <int>
  TW_INLINE static Vector multiply_add(Words a, Words codes, Vector sum) {
    if constexpr (requires { Set::accumulate(sum, sum, sum); }) {
      return Set::accumulate(Vector(a), Vector(codes), sum);
    } else {
      return Set::fma(Vector(a), Vector(codes), sum);
    }
  }
  TW_INLINE static Vector total(const RecordHeader &, const Vector *sums) { return *sums; }
};

// One instruction adds four products of bytes to a lane of 32 bits.
template <class Set>
struct Dots : Arithmetic<Set, 4, 1> {
  using Base = Arithmetic<Set, 4, 1>;
  using Words = typename Base::Words;
  static constexpr bool kHasSignedCodes = !Set::kDotWantsUnsigned;
  // Such an instruction picks one word of A from a register, which saves the broadcasts.
  static constexpr bool kPicksWords =
      requires(Words words) { Set::template dot_int8_by_word<0>(words, words, words); };

  TW_INLINE static Words start(const RecordHeader &header) { return Base::splat(header.start); }
  template <int kStep>
  TW_INLINE static Words load(const std::byte *unit) {
    return kPicksWords ? Simd<Set, uint32_t>::load(unit) : Base::template load<kStep>(unit);
  }
  template <int kStep>
  TW_INLINE static Words multiply_add(Words a, Words codes, Words sum) {
    if constexpr (kPicksWords) {
      return Set::template dot_int8_by_word<kStep>(a, codes, sum);
    } else {
      return Set::dot_int8(a, codes, sum);
    }
  }
  TW_INLINE static auto total(const RecordHeader &header, const Words *sums) {
    return Base::to_float(header, *sums);
  }
};

// Without dot instructions, pairs of products are added up in lanes of 16 bits, and are widened
// only at the end of a segment. Each lane gets 16 products. The three structs that derive from this
// one differ in how they keep those from overflowing.
template <class Set, int kPlanes>
struct Pairs : Arithmetic<Set, 4, kPlanes> {
  using Words = typename Simd<Set, uint32_t>::Vector;
  using Shorts = typename Simd<Set, uint16_t>::Vector;
  static constexpr bool kIsNative = requires { &Set::multiply_pairs; };

  TW_INLINE static Words multiply(Words a, Words codes) {
    if constexpr (kIsNative) {
      return Set::multiply_pairs(a, codes);
    } else {
      using Signed = typename Simd<Set, int16_t>::Vector;
      const auto even = Shorts(Signed(Shorts(a) << 8) >> 8), odd = Shorts(Signed(a) >> 8);
      return Words(even * (Shorts(codes) & 0xFF) + odd * (Shorts(codes) >> 8));
    }
  }
  template <int>
  TW_INLINE static Words multiply_add(Words a, Words codes, Words sum) {
    if constexpr (kIsNative) {
      return Set::accumulate_pairs(a, codes, sum);
    } else {
      return Words(Shorts(sum) + Shorts(multiply(a, codes)));
    }
  }
  // Adds both halves of each word of `halves`, times kFactor, to `sum`.
  template <uint32_t kFactor>
  TW_INLINE static Words add_halves(Words halves, Words sum) {
    if constexpr (kIsNative) {
      return Set::dot_int16(halves, Pairs::splat(kFactor * 0x10001), sum);
    } else {
      using Signed = typename Simd<Set, int32_t>::Vector;
      return sum + Words((Signed(halves << 16) >> 16) + (Signed(halves) >> 16)) * kFactor;
    }
  }
};

// For codes below 16, since 16 * 15 * 127 fits in 16 bits.
template <class Set>
struct SmallPairs : Pairs<Set, 1> {
  using Base = Pairs<Set, 1>;

  TW_INLINE static auto total(const RecordHeader &header, const typename Base::Words *sums) {
    return Base::to_float(header, Base::template add_halves<1>(*sums, Base::splat(header.start)));
  }
};

// For codes within 16 of the origin, or within 32 if a segment is one unit. Each half of the
// header's `start` subtracts the origin's products from a lane. The lane may wrap around on the way
// to a sum that fits.
template <class Set>
struct CenteredPairs : Pairs<Set, 1> {
  using Base = Pairs<Set, 1>;
  static constexpr bool kIsCentered = true;

  TW_INLINE static auto start(const RecordHeader &header) { return Base::splat(header.start); }
  TW_INLINE static auto total(const RecordHeader &header, const typename Base::Words *sums) {
    return Base::to_float(header, Base::template add_halves<1>(*sums, Base::splat(kCounterBits)));
  }
};

// For any bytes. An element of A is split into 16 * high + low, with both parts from -8 to 8, and
// 16 * 255 * 8 fits in 16 bits. That costs as much as widening both operands to 16 bits would, but
// the codes are multiplied as they are stored.
template <class Set>
struct SplitPairs : Pairs<Set, 2> {
  using Base = Pairs<Set, 2>;

  TW_INLINE static auto total(const RecordHeader &header, const typename Base::Words *sums) {
    const auto low = Base::template add_halves<1>(sums[0], Base::splat(header.start));
    return Base::to_float(header, Base::template add_halves<16>(sums[1], low));
  }
};

template <class Set, template <class> class Otherwise>
using DotsOr = std::conditional_t<requires { &Set::dot_int8; }, Dots<Set>, Otherwise<Set>>;

}  // namespace
}  // namespace tw::gemm::quantized
