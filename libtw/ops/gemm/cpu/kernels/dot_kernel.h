// The micro-kernel for B with contiguous columns, which it reads in place. Vectors run along K.
#pragma once

#include "backend/cpu/vector.h"
#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm {
namespace {

inline constexpr int kDotRows = 4;
inline constexpr int kDotColumns = 12;  // a multiple of every tile's width

template <class T, int kLanes>
TW_INLINE T sum_of_lanes(typename VectorOf<T, kLanes>::type vector) {
  if constexpr (kLanes == 2) {
    return vector[0] + vector[1];
  } else {
    typename VectorOf<T, kLanes / 2>::type halves[2];
    __builtin_memcpy(halves, &vector, sizeof vector);
    return sum_of_lanes<T, kLanes / 2>(halves[0] + halves[1]);
  }
}

template <class F, int kRows, int kColumns>
[[gnu::noinline]] void multiply_dot_tile(const Strip &strip, int64_t first_column,
                                         int64_t spacing) {
  using Sum = typename F::Sum;
  using Operand = typename F::Words::Vector;
  using Elements = Simd<typename F::Set, typename F::A>;
  constexpr int64_t kASize = sizeof(typename F::A), kBSize = sizeof(typename F::B);
  static_assert(Elements::kLanes <= kMinDotDepth);

  const std::byte *b = strip.b + first_column * strip.b_panel_stride;
  const int64_t stride = spacing * strip.b_panel_stride;
  typename F::Sums::Vector sums[kColumns][kRows] = {};
  const auto step = [&](int64_t k, const auto &select) TW_INLINE_LAMBDA {
    Operand columns[kColumns];
    TW_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      columns[j] = select(F::load_b(b + j * stride + k * kBSize, 0));
    }
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Operand row = select(F::Words::load(strip.a[i] + k * kASize));
      TW_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[j][i] = F::multiply_add(row, columns[j], sums[j][i]);
    }
  };
  int64_t k = 0;
  for (; k + Elements::kLanes <= strip.depth; k += Elements::kLanes) {
    step(k, [](Operand all) TW_INLINE_LAMBDA { return all; });
  }
  if (k < strip.depth) {
    // The last vector is aligned to the end of the rows, and its lanes that were already summed are
    // masked to zero.
    const int64_t start = strip.depth - Elements::kLanes;
    typename Elements::Mask fresh{};
    for (int lane = 0; lane < Elements::kLanes; ++lane) fresh[lane] = start + lane >= k ? -1 : 0;
    step(start, [&](Operand all)
                    TW_INLINE_LAMBDA { return Operand(typename Elements::Mask(all) & fresh); });
  }

  TW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    TW_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      const int64_t at = (first_column + j * spacing) * int64_t{sizeof(Sum)};
      Sum sum = sum_of_lanes<Sum, F::Sums::kLanes>(sums[j][i]);
      if (strip.partial) sum += load_scalar<Sum>(strip.partial + i * strip.partial_stride + at);
      if (strip.bias) sum += load_scalar<Sum>(strip.bias + i * strip.bias_stride + at);
      __builtin_memcpy(strip.out + i * strip.out_stride + at, &sum, sizeof sum);
    }
  }
}

template <class F, int kRows = kDotRows>
void multiply_dots(const Strip &strip) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return multiply_dots<F, kRows - 1>(strip);
  }
  // Each column takes one register for B besides those for its sums, and A takes one more.
  constexpr int kFitting = (F::Set::kRegisters - 1) / (kRows + 1);
  constexpr int kColumns = kFitting >= 6 ? 6 : kFitting >= 4 ? 4 : 3;
  // A tile's columns are far apart, so that each continues in memory where a column of the previous
  // tile ended. The hardware prefetcher follows such long streams, but not short adjacent ones.
  const int64_t tiles = strip.columns / kColumns;
  for (int64_t tile = 0; tile < tiles; ++tile)
    multiply_dot_tile<F, kRows, kColumns>(strip, tile, tiles);
  for (int64_t column = tiles * kColumns; column < strip.columns; ++column) {
    multiply_dot_tile<F, kRows, 1>(strip, column, 0);
  }
}

}  // namespace
}  // namespace tw::gemm
