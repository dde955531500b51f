// How a micro-kernel loads and multiplies the operands of a weight format. The kernels take this as
// their template argument F, a struct that derives from Arithmetic and has these members:
// - A, B and Sum: the types of A's elements as the kernel reads them, of B's, and of the sums.
// - kADType and kSumDType: the dtypes of A and Sum.
// - Word: the group of A's elements that is broadcast together, which is as large as a Sum.
// - kBGroup: how many elements of a column are adjacent in a panel.
// - kBFlip: the bits that packing flips in each element of B.
// - kSpareRegisters: how many registers F needs besides those of the operands and the sums.
// - kUsesExtension: whether F needs more than the base instruction set.
// - load_b(from, part): loads a vector of Words. Each row of a panel has kBGroup / kAGroup parts.
// - multiply_add(a, b, sum): multiplies two vectors of Words, and adds them to a vector of Sums.
#pragma once

#include "backend/cpu/vector.h"
#include "tw.h"

namespace tw::gemm {
namespace {

template <class SetType, class AElement, class BElement, class WordType, class SumType>
struct Arithmetic {
  using Set = SetType;
  using A = AElement;
  using B = BElement;
  using Word = WordType;
  using Sum = SumType;
  using Words = Simd<Set, Word>;
  using Sums = Simd<Set, Sum>;
  static constexpr int kAGroup = sizeof(Word) / sizeof(A), kBGroup = kAGroup;
  static constexpr unsigned kBFlip = 0;
  static constexpr int kSpareRegisters = 0;
  static constexpr bool kUsesExtension = false;

  TW_INLINE static auto load_b(const std::byte *from, int) { return Words::load(from); }
};

// Multiplies vectors of T. A B that is narrower than T needs a load_b() that widens it.
template <class Set, class T, class B = T>
struct Floats : Arithmetic<Set, T, B, T, T> {
  using Vector = typename Simd<Set, T>::Vector;
  static constexpr tw_dtype kADType = sizeof(T) == 4 ? TW_FLOAT32 : TW_FLOAT64, kSumDType = kADType;

  TW_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    if constexpr (requires { Set::accumulate(a, b, sum); }) {
      return Set::accumulate(a, b, sum);
    } else {
      return Set::fma(a, b, sum);
    }
  }
};

}  // namespace
}  // namespace tw::gemm
