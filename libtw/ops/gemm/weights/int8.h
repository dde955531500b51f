// Weights in int8, which multiply an A of int8 exactly.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"

namespace tw::gemm {
namespace {

// Integer sums are unsigned, since they may wrap on the way to a result that fits.
template <class Set>
struct WidenedInt8 : Arithmetic<Set, int16_t, int8_t, uint32_t, uint32_t> {
  using Vector = typename Simd<Set, uint32_t>::Vector;
  static constexpr tw_dtype kADType = TW_INT16, kSumDType = TW_INT32;
  static constexpr int kSpareRegisters = 1;

  TW_INLINE static Vector load_b(const std::byte *from, int) {
    return Vector(Set::widen_int8(from));
  }
  // Products of 16 bits are added in 32, so that nothing saturates.
  TW_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return Set::dot_int16(a, b, sum);
  }
};

// Where the dot instruction needs one unsigned operand, packing adds 128 to each element of B. Each
// row's correction subtracts what that adds to the sums.
template <class Set>
struct Int8Dots : Arithmetic<Set, int8_t, int8_t, uint32_t, uint32_t> {
  using Vector = typename Simd<Set, uint32_t>::Vector;
  static constexpr tw_dtype kADType = TW_INT8, kSumDType = TW_INT32;
  static constexpr unsigned kBFlip = Set::kDotWantsUnsigned ? 128 : 0;
  static constexpr bool kUsesExtension = true;

  TW_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return Set::dot_int8(a, b, sum);
  }
  template <int... kRegisters>
  TW_INLINE static void multiply_tiles() {
    Set::template dot_int8_tiles<kRegisters...>();
  }
};

template <class Set>
using Int8Panels =
    std::conditional_t<requires { &Set::dot_int8; }, Int8Dots<Set>, WidenedInt8<Set>>;

template <class F>
uint32_t stage_int8(const std::byte *__restrict row, int64_t depth, std::byte *__restrict staged) {
  auto *const elements = reinterpret_cast<typename F::A *>(staged);
  int32_t sum = 0;
  for (int64_t k = 0; k < depth; ++k) sum += elements[k] = static_cast<int8_t>(row[k]);
  return -static_cast<uint32_t>(sum) * F::kBFlip;
}

template <class Set>
void finish_exact(const Epilogue &epilogue) {
  using Integers = Simd<Set, uint32_t>;
  for (int64_t row = 0; row < epilogue.rows; ++row) {
    const std::byte *const sums = epilogue.sums + row * epilogue.sums_stride;
    std::byte *const c = epilogue.c[row];
    const uint32_t correction = epilogue.corrections[row];
    for_each_vector<Integers>(
        epilogue.columns, [&](int64_t offset, int64_t count) TW_INLINE_LAMBDA {
          Integers::store(c + offset, Integers::load(sums + offset) + correction, count);
        });
  }
}

template <class F>
constexpr Kernel exact(Kernel kernel) {
  kernel.stage = stage_int8<F>;
  kernel.finish = finish_exact<typename F::Set>;
  return kernel;
}

template <class Set>
constexpr WeightFormat int8_weights() {
  using Panels = Int8Panels<Set>;
  using Dots = WidenedInt8<Set>;
  return {.dtype = TW_INT8,
          .panels = exact<Panels>(panel_kernel<Panels>()),
          .dots = exact<Dots>(dot_kernel<Dots>())};
}

}  // namespace
}  // namespace tw::gemm
