// Weights in int8, in two formats that share their micro-kernels. One multiplies an A of int8
// exactly. The other is a quantized layer: its weights have a scale for each output, and each row
// of A is quantized in the same way as it is staged.
#pragma once

#include "ops/gemm/cpu/kernels/describe.h"
#include "ops/gemm/shapes.h"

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
// row's RowCorrection::offset subtracts what that adds to the sums.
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

// Rounds the values to multiples of their largest magnitude over 127, and returns that step. The
// step is NaN if a value isn't finite. These are plain loops, which the compiler vectorises.
template <class Code>
float quantize_row(const float *__restrict values, int64_t count, std::byte *__restrict out) {
  auto *const codes = reinterpret_cast<Code *>(out);
  // As integers, magnitudes keep their order, and NaN is above all.
  int32_t largest_bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = load_scalar<int32_t>(values + i) & 0x7FFFFFFF;
    largest_bits = bits > largest_bits ? bits : largest_bits;
  }
  const auto largest = load_scalar<float>(&largest_bits);
  if (largest == 0 || !__builtin_isfinite(largest)) {
    __builtin_memset(codes, 0, count * sizeof(Code));
    return largest == 0 ? 0 : __builtin_nanf("");
  }
  // The reciprocal of a tiny step would overflow.
  const float boost = largest < 0x1p-64f ? 0x1p64f : 1;
  float step = largest / 127, per_step = 127 / (largest * boost);
  if (step < 0x1p-126f) {  // a subnormal step is inexact, so round it up and divide by that
    step += 0x1p-149f;
    per_step = 1 / (step * boost);
  }
  for (int64_t i = 0; i < count; ++i) {
    // Adding this leaves the nearest integer in the low bits.
    const float shifted = values[i] * boost * per_step + 0x1.8p23f;
    codes[i] = static_cast<int8_t>(load_scalar<int32_t>(&shifted));
  }
  return step;
}

template <class F>
TW_INLINE uint32_t offset_of_row(const std::byte *staged, int64_t depth) {
  int32_t sum = 0;
  for (int64_t k = 0; F::kBFlip && k < depth; ++k)
    sum += reinterpret_cast<const typename F::A *>(staged)[k];
  return -static_cast<uint32_t>(sum) * F::kBFlip;
}

template <class F>
RowCorrection stage_int8(const std::byte *__restrict row, int64_t depth,
                         std::byte *__restrict staged) {
  auto *const elements = reinterpret_cast<typename F::A *>(staged);
  for (int64_t k = 0; k < depth; ++k) elements[k] = static_cast<int8_t>(row[k]);
  return {offset_of_row<F>(staged, depth), 1};
}

template <class F>
RowCorrection stage_quantized(const std::byte *row, int64_t depth, std::byte *staged) {
  const float step =
      quantize_row<typename F::A>(reinterpret_cast<const float *>(row), depth, staged);
  return {offset_of_row<F>(staged, depth), step};
}

template <class Set>
void finish_exact(const Epilogue &epilogue) {
  using Integers = Simd<Set, uint32_t>;
  for (int64_t row = 0; row < epilogue.rows; ++row) {
    const std::byte *const sums = epilogue.sums + row * epilogue.sums_stride;
    std::byte *const c = epilogue.c[row];
    const uint32_t correction = epilogue.corrections[row].offset;
    for_each_vector<Integers>(
        epilogue.columns, [&](int64_t offset, int64_t count) TW_INLINE_LAMBDA {
          Integers::store(c + offset, Integers::load(sums + offset) + correction, count);
        });
  }
}

template <class Set>
void finish_quantized(const Epilogue &epilogue) {
  using Integers = Simd<Set, uint32_t>;
  using Reals = Simd<Set, float>;
  const RowCorrection *const corrections = epilogue.corrections;
  const auto *const scales = reinterpret_cast<const std::byte *>(epilogue.column_scales);
  finish_rows<Reals>(epilogue, [&](int64_t row, const std::byte *sums, int64_t offset,
                                   int64_t count) TW_INLINE_LAMBDA {
    const auto exact =
        typename Reals::Mask(Integers::load(sums + offset) + corrections[row].offset);
    // The smaller scale goes first, so that a result within float32's range never overflows on the
    // way.
    const auto of_column = Reals::load(scales + offset, count);
    const auto of_row = Reals::splat(corrections[row].scale);
    const auto smaller = of_column < of_row ? of_column : of_row;
    const auto larger = of_column < of_row ? of_row : of_column;
    return __builtin_convertvector(exact, typename Reals::Vector) * smaller * larger;
  });
}

template <class F>
constexpr Kernel exact(Kernel kernel) {
  kernel.unstaged_dtype = TW_INT8;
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

template <class Set>
constexpr WeightFormat quantized_int8_weights() {
  Kernel panels = panel_kernel<Int8Panels<Set>>();
  panels.unstaged_dtype = TW_FLOAT32;
  panels.stage = stage_quantized<Int8Panels<Set>>;
  panels.finish = finish_quantized<Set>;
  return {.dtype = TW_INT8,
          .scales = Scales::WholeDepth,
          .quantize = quantize_row<int8_t>,
          .max_depth = kMaxIntegerDepth,
          .panels = panels};
}

}  // namespace
}  // namespace tw::gemm
