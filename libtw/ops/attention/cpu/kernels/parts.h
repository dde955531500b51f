// What the two kernels of attention share. Both visit the keys block by block, and use the online
// softmax: they keep each row's largest score so far, and rescale its sums whenever that grows.
#pragma once

#include "backend/cpu/vector_math.h"
#include "ops/attention/cpu/kernel.h"
#include "ops/gemm/cpu/kernels/arithmetic.h"
#include "ops/gemm/cpu/kernels/panel_kernel.h"

namespace tw::attention {
namespace {

TW_INLINE int64_t least(int64_t a, int64_t b) { return b < a ? b : a; }
TW_INLINE int64_t greatest(int64_t a, int64_t b) { return a < b ? b : a; }

// The keys from `begin` up to `end`.
struct Span {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  bool is_empty() const { return end <= begin; }
  bool covers(Span other) const { return begin <= other.begin && other.end <= end; }
  Span operator&(Span other) const { return {greatest(begin, other.begin), least(end, other.end)}; }
};

// The least span that holds the keys of all rows.
inline Span hull_of(const Row *rows, int64_t count) {
  Span hull = {INT64_MAX, 0};
  for (const Row *row = rows; row < rows + count; ++row) {
    if (row->end > 0) hull = {least(hull.begin, row->begin), greatest(hull.end, row->end)};
  }
  return hull.end > 0 ? hull : Span{0, 0};
}

inline bool is_widened(const Matrix &matrix) {
  return matrix.dtype == TW_FLOAT16 || matrix.dtype == TW_BFLOAT16;
}

inline int64_t item_size(const Matrix &matrix) {
  return is_widened(matrix) ? 2 : matrix.dtype == TW_FLOAT32 ? 4 : 8;
}

template <class Set, class T>
struct Parts {
  using S = Simd<Set, T>;
  using Vector = typename S::Vector;
  using Mask = typename S::Mask;
  static constexpr int kLanes = S::kLanes;
  static constexpr int64_t kSize = sizeof(T), kLineSize = gemm::kCacheLine / kSize;
  static constexpr T kHidden = -static_cast<T>(__builtin_inf());

  // Rows of T, `stride` elements apart.
  struct Block {
    const T *data;
    int64_t stride;
  };

  // Rounds a number of elements up to whole cache lines.
  static int64_t padded(int64_t count) { return (count + kLineSize - 1) / kLineSize * kLineSize; }
  // Rows that are an odd number of cache lines apart spread over all sets of a cache.
  static int64_t packed_stride(const Matrix &matrix) { return padded(matrix.columns) | kLineSize; }

  TW_INLINE static Vector larger(Vector a, Vector b) { return a < b ? b : a; }

  TW_INLINE static Vector lane_numbers() {
    Vector numbers{};
    for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = static_cast<T>(lane);
    return numbers;
  }

  // What to subtract from scores whose largest is `peak`. Subtracting -infinity would give NaN.
  TW_INLINE static Vector reference_for(Vector peak) { return peak == kHidden ? Vector{} : peak; }

  // e^x for x <= 0, which is exactly 0 below -88. Without positive arguments, it needs neither an
  // upper clamp nor a range reduction in two steps. Its error is below 2e-7.
  TW_INLINE static Vector weight_of(Vector x) {
    if constexpr (kSize == 8) {
      return VectorMath<S>::exp(x);
    } else {
      // Adding kShifter leaves the nearest integer, plus the exponent bias, in the low bits.
      constexpr float kShifter = 0x1.8p23f + 127, kLog2E = 1.44269504f;
      // If GCC sees a constant here, it compares and blends instead of taking the maximum.
      int lowest = -88;
      asm("" : "+r"(lowest));
      x = larger(x, S::splat(static_cast<float>(lowest)));
      const Vector shifted = S::fma(x, S::splat(kLog2E), S::splat(kShifter));
      const Vector fraction = S::fma(x, S::splat(kLog2E), kShifter - shifted);
      return Vector(Mask(shifted) << 23) *
             Float32Math<S>::polynomial(fraction, 0.00132647273f, 0.00967151299f, 0.0555073358f,
                                        0.240222424f, 0.693147004f, 1.0f);
    }
  }

  // What a row adds to the scores of the kLanes keys from `key` on: its bias, or -infinity for the
  // keys that are hidden.
  TW_INLINE static Vector terms_of(const Row &row, int64_t key) {
    const int64_t count = least(row.end - key, kLanes);
    if (count <= 0) return S::splat(kHidden);
    Vector terms = row.bias ? S::load(row.bias + key * kSize, count) : Vector{};
    if (row.mask) {
      using Shorts = typename VectorOf<uint16_t, kLanes>::type;
      using Words = typename VectorOf<int32_t, kLanes>::type;
      const auto bytes = Simd<Set, uint8_t, kLanes>::load(row.mask + key, count);
      const auto words = __builtin_convertvector(__builtin_convertvector(bytes, Shorts), Words);
      terms = __builtin_convertvector(words, Mask) == 0 ? S::splat(kHidden) : terms;
    }
    if (key < row.begin) {
      terms = lane_numbers() < static_cast<T>(row.begin - key) ? S::splat(kHidden) : terms;
    }
    if (count < kLanes) terms = lane_numbers() < static_cast<T>(count) ? terms : S::splat(kHidden);
    return terms;
  }

  TW_INLINE static Vector capped(Vector scores, double cap) {
    return VectorMath<S>::tanh(scores) * static_cast<T>(cap);
  }

  // A hidden key stays hidden even if its score is NaN.
  TW_INLINE static Vector with_terms(Vector scores, Vector terms) {
    return terms == kHidden ? terms : scores + terms;
  }

  TW_INLINE static bool any(Mask mask) {
    bool found = false;
    for (int lane = 0; lane < kLanes; ++lane) found |= mask[lane] != 0;
    return found;
  }

  static Block in_place(const Matrix &matrix, int64_t first) {
    return {reinterpret_cast<const T *>(matrix.data + first * matrix.stride),
            matrix.stride / kSize};
  }

  // Copies rows to `packed` as T, and fills each up to a whole vector with zeros.
  static Block pack(const Matrix &matrix, Span rows, T *packed) {
    if (!is_widened(matrix)) {
      pack_with<T>(matrix, rows, packed, [](const std::byte *from) { return S::load(from); });
    } else if constexpr (kSize == 4) {
      if (matrix.dtype == TW_FLOAT16) {
        pack_with<uint16_t>(matrix, rows, packed,
                            [](const std::byte *from) { return Vector(Set::widen_float16(from)); });
      } else {
        pack_with<uint16_t>(matrix, rows, packed, [](const std::byte *from) {
          return Vector(Mask(Set::widen_uint16(from)) << 16);
        });
      }
    }
    return {packed, packed_stride(matrix)};
  }

  // Adds a (kRows, depth) @ b (depth, kVectors * kLanes) to `sums`. The strides are in elements.
  template <int kRows, int kVectors>
  TW_INLINE static void multiply(Vector (&sums)[kRows][kVectors], const T *a, int64_t a_row_stride,
                                 int64_t a_column_stride, Block b, int64_t depth) {
    using Tile = gemm::PanelTile<gemm::Floats<Set, T>, kRows, kVectors>;
    const T *b_row = b.data;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      const std::byte *column[kRows];
      TW_UNROLL
      for (int row = 0; row < kRows; ++row) {
        column[row] = reinterpret_cast<const std::byte *>(a + row * a_row_stride);
      }
      Tile::step(sums, column, 0, reinterpret_cast<const std::byte *>(b_row),
                 Set::kTileVectors * S::kBytes, 0);
      a += a_column_stride;
      b_row += b.stride;
      // This barrier keeps the compiler from hoisting loads, which would spill registers.
      asm volatile("" : "+r"(a), "+r"(b_row)::"memory");
    }
  }

  // Calls `visit(sums[row][v], row, v)` for each vector of a tile.
  template <int kRows, int kVectors, class Visit>
  TW_INLINE static void for_each(Vector (&sums)[kRows][kVectors], const Visit &visit) {
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row, v);
    }
  }

 private:
  template <class Element, class Load>
  TW_INLINE static void pack_with(const Matrix &matrix, Span rows, T *packed, const Load &load) {
    const int64_t stride = packed_stride(matrix), source_stride = matrix.stride;
    const int64_t rest = matrix.columns % kLanes, whole = matrix.columns - rest;
    const std::byte *source = matrix.data + rows.begin * source_stride;
    for (int64_t left = rows.size(); left > 0; --left, source += source_stride, packed += stride) {
      const auto move = [&](int64_t column) TW_INLINE_LAMBDA {
        S::store(packed + column, load(source + column * sizeof(Element)));
        // Without this barrier, the compiler turns a loop that only copies into a call of memcpy().
        asm volatile("" ::: "memory");
      };
      int64_t column = 0;
      for (; column + 4 * kLanes <= whole; column += 4 * kLanes) {
        unrolled<4>([&]<int kVector>() TW_INLINE_LAMBDA { move(column + kVector * kLanes); });
      }
      for (; column < whole; column += kLanes) move(column);
      if (rest == 0) continue;
      const auto last = Simd<Set, Element, kLanes>::load(source + whole * sizeof(Element), rest);
      S::store(packed + whole, load(reinterpret_cast<const std::byte *>(&last)));
    }
  }
};

// Calls `body.template operator()<count>()`, for a `count` from 1 to kMost.
template <int kMost, class Body>
TW_INLINE void with_constant(int64_t count, const Body &body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

}  // namespace
}  // namespace tw::attention
