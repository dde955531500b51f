// Copies blocks of an operand into the order in which the micro-kernel reads them.
#pragma once

#include <utility>

#include "gemm/cpu/vector.h"

namespace tw::gemm {
namespace {

// Exchanges the odd runs of kRun lanes in `a` with the even runs in `b`.
template <class S, int kRun, int... kLane>
TW_INLINE void exchange(typename S::Vector &a, typename S::Vector &b,
                        std::integer_sequence<int, kLane...>) {
  constexpr int kLanes = S::kLanes;
#if defined(__clang__)
#define TW_SHUFFLE(index) __builtin_shufflevector(a, b, (index)...)
#else
#define TW_SHUFFLE(index) __builtin_shuffle(a, b, typename S::Mask{(index)...})
#endif
  const auto low = TW_SHUFFLE(kLane & kRun ? kLanes + kLane - kRun : kLane);
  b = TW_SHUFFLE(kLane & kRun ? kLanes + kLane : kLane + kRun);
  a = low;
#undef TW_SHUFFLE
}

// Transposes a square of vectors: its quarters first, and then within them.
template <class S, int kRun = S::kLanes / 2>
TW_INLINE void transpose(typename S::Vector *square) {
  TW_UNROLL
  for (int i = 0; i < S::kLanes; ++i) {
    if (i & kRun) continue;
    exchange<S, kRun>(square[i], square[i + kRun], std::make_integer_sequence<int, S::kLanes>());
  }
  if constexpr (kRun > 1) transpose<S, kRun / 2>(square);
}

template <class S, class T = typename S::Scalar>
void pack(const T *source, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
          T *packed) {
  constexpr int kLanes = S::kLanes;
  const int64_t width = (columns + kLanes - 1) / kLanes * kLanes;
  if (column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        S::store(packed + row * width + column,
                 S::load(source + row * row_stride + column, columns - column));
      }
    }
  } else if (row_stride == 1) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      for (int64_t row = 0; row < rows; row += kLanes) {
        typename S::Vector square[kLanes];
        TW_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = column + i < columns
                          ? S::load(source + (column + i) * column_stride + row, rows - row)
                          : typename S::Vector{};
        }
        transpose<S>(square);
        TW_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (row + i < rows) S::store(packed + (row + i) * width + column, square[i]);
        }
      }
    }
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        packed[row * width + column] =
            column < columns ? source[row * row_stride + column * column_stride] : 0;
      }
    }
  }
}

}  // namespace
}  // namespace tw::gemm
