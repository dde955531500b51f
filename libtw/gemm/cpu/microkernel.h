// The micro-kernel, written once for every instruction set. vector.h says what describes one.
#pragma once

#include "gemm/cpu/activations.h"
#include "gemm/cpu/pack.h"
#include "gemm/cpu/vector.h"
#include "gemm/kernel.h"

namespace tw::gemm {
namespace {

constexpr int kCacheLine = 64;

// Steps of the depth between one round of prefetches and the next.
constexpr int kStepsPerRound = 8;

// Into the second-level cache. It takes an integer, since the address may lie outside any object.
TW_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void *>(address), 0, 2);
}

// Adds the tile's A @ B to `sums`. Each element is summed in the order of the depth, so that it
// doesn't depend on the tile that it falls in.
template <class S, int kRows, int kVectors, class T = typename S::Scalar>
TW_INLINE void accumulate(const Tile<T> &tile, typename S::Vector (&sums)[kRows][kVectors]) {
  const T *a[kRows];
  TW_UNROLL
  for (int row = 0; row < kRows; ++row) a[row] = tile.a + row * tile.a_stride;
  const T *b = tile.b;
  const auto step = [&](int64_t k) __attribute__((always_inline)) {
    typename S::Vector b_row[kVectors];
    TW_UNROLL
    for (int v = 0; v < kVectors; ++v, b += S::kLanes) b_row[v] = S::load(b);
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto a_value = S::splat(a[row][k]);
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = S::fma(a_value, b_row[v], sums[row][v]);
    }
  };

  int64_t k = 0;
  if (tile.next_b || tile.next_a_offset) {
    uintptr_t next_b = tile.next_b;
    const int64_t next_b_bytes = next_b ? tile.next_b_step * kStepsPerRound : 0;
    while (k + kStepsPerRound <= tile.depth) {
      for (int64_t at = 0; at < next_b_bytes; at += kCacheLine) prefetch(next_b + at);
      next_b += next_b_bytes;
      if (tile.next_a_offset) {
        TW_UNROLL
        for (int row = 0; row < kRows; ++row) {
          prefetch(reinterpret_cast<uintptr_t>(a[row] + k) + tile.next_a_offset);
        }
      }
#pragma GCC unroll 2
      for (int i = 0; i < kStepsPerRound; ++i) step(k++);
    }
  }
#pragma GCC unroll 2
  for (; k < tile.depth; ++k) step(k);
}

template <class S, class T = typename S::Scalar>
TW_INLINE typename S::Vector scale_and_add(const Tile<T> &tile, typename S::Vector sum, int64_t row,
                                           int64_t column, int64_t count) {
  sum *= tile.alpha;
  if (tile.beta != 0) {
    sum = S::fma(S::splat(tile.beta), S::load(tile.c + row * tile.c_stride + column, count), sum);
  }
  return tile.bias ? sum + S::load(tile.bias + row * tile.bias_stride + column, count) : sum;
}

// The epilogue in full, for tiles at an edge or with an activation.
template <class S, class T = typename S::Scalar>
[[gnu::noinline]] void finish(const Tile<T> &given, typename S::Vector *sums) {
  const Tile<T> tile = given;
  int count = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns; column += S::kLanes, ++count) {
      sums[count] = scale_and_add<S>(tile, sums[count], row, column, tile.columns - column);
    }
  }
  activate<S>(tile.activation, sums, count);
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns; column += S::kLanes) {
      S::store(tile.c + row * tile.c_stride + column, *sums++, tile.columns - column);
    }
  }
}

template <class S, int kRows, int kVectors, class T = typename S::Scalar>
[[gnu::noinline]] void multiply_fixed(const Tile<T> &given) {
  using Vector = typename S::Vector;
  Vector sums[kRows][kVectors];
  TW_UNROLL
  for (int row = 0; row < kRows; ++row) {
    TW_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = Vector{};
      prefetch(reinterpret_cast<uintptr_t>(given.c + row * given.c_stride + v * S::kLanes));
    }
  }
  accumulate<S>(given, sums);

  if (given.columns == kVectors * S::kLanes && given.activation == TW_ACTIVATION_NONE) {
    const Tile<T> tile = given;  // stores to C can't change a copy
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        S::store(tile.c + row * tile.c_stride + v * S::kLanes,
                 scale_and_add<S>(tile, sums[row][v], row, v * S::kLanes, S::kLanes));
      }
    }
    return;
  }
  // Only this copy's address is taken, so the sums themselves stay in registers.
  Vector spilled[kRows * kVectors];
  TW_UNROLL
  for (int row = 0; row < kRows; ++row) {
    TW_UNROLL
    for (int v = 0; v < kVectors; ++v) spilled[row * kVectors + v] = sums[row][v];
  }
  finish<S>(given, spilled);
}

// Picks the smallest instance that covers the tile.
template <class S, int kRows, int kVectors, class T = typename S::Scalar>
void multiply(const Tile<T> &tile) {
  if constexpr (kRows > 1) {
    if (tile.rows < kRows) return multiply<S, kRows - 1, kVectors>(tile);
  }
  if constexpr (kVectors > 1) {
    if (tile.columns <= (kVectors - 1) * S::kLanes) return multiply<S, kRows, kVectors - 1>(tile);
  }
  multiply_fixed<S, kRows, kVectors>(tile);
}

template <class Set, class T>
constexpr Kernel<T> make_kernel() {
  using S = Simd<Set, T>;
  return {Set::kRows, Set::kVectors * S::kLanes, S::kLanes, multiply<S, Set::kRows, Set::kVectors>,
          pack<S>};
}

template <class Set>
constexpr Kernels make_kernels() {
  return {make_kernel<Set, float>(), make_kernel<Set, double>()};
}

}  // namespace
}  // namespace tw::gemm
