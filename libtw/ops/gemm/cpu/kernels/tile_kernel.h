// The micro-kernel for AMX's tile registers. It reads the same panels as the kernels that use
// AVX-512's dot-product instructions. It prefetches nothing, since tile loads already fill the
// cache's miss queue.
#pragma once

#include "ops/gemm/cpu/kernels/panel_kernel.h"

namespace tw::gemm {
namespace {

inline constexpr int64_t kTileRows = 16, kTileRowBytes = 64;
// The sums are in the first four registers.
inline constexpr int kFirstA = 4, kFirstB = 6;

// A block of sums in up to four tile registers. It covers kBands bands, each of up to 16 of the
// strip's rows, by kVectors vectors of a panel.
template <class F, int kBands, int kVectors>
struct Tiles {
  template <int kTile>
  using Register = typename F::Set::template TileRegister<kTile>;
  static constexpr int64_t kLanes = F::Sums::kLanes, kPanelColumns = F::Set::kTileVectors * kLanes;
  static constexpr int kMostVectors = 4 / kBands;

  template <class Visit>
  TW_INLINE static void for_each_sum(int64_t band_offset, const Visit &visit) {
    unrolled<kBands * kVectors>([&]<int kIndex>() TW_INLINE_LAMBDA {
      constexpr int kBand = kIndex / kVectors, kVector = kIndex % kVectors;
      visit(Register<kBand * kMostVectors + kVector>(),
            kBand * band_offset + kVector * kTileRowBytes);
    });
  }

  // Multiplies a cache line of each row of A by 16 rows of a panel.
  TW_INLINE static void step(const std::byte *a, int64_t a_stride, int64_t band_rows,
                             const std::byte *b, int64_t b_stride) {
    unrolled<kVectors>([&]<int kVector>() TW_INLINE_LAMBDA {
      constexpr int kB = kFirstB + kVector % 2;
      Register<kB>::stream(b + kVector * kTileRowBytes, b_stride);
      unrolled<kBands>([&]<int kBand>() TW_INLINE_LAMBDA {
        if (kVector == 0)
          Register<kFirstA + kBand>::load(a + kBand * band_rows * a_stride, a_stride);
        F::template multiply_tiles<kBand * kMostVectors + kVector, kFirstA + kBand, kB>();
      });
    });
  }

  // Computes the sums that start at `column`, or fewer vectors if those cover what is left.
  static void multiply(const Strip &strip, int64_t band_rows, int64_t column) {
    if constexpr (kVectors > 1) {
      if (strip.columns - column <= (kVectors - 1) * kLanes) {
        return Tiles<F, kBands, kVectors - 1>::multiply(strip, band_rows, column);
      }
    }
    const int64_t at = column * int64_t{sizeof(typename F::Sum)};
    for_each_sum(band_rows * strip.partial_stride, [&](auto sums, int64_t offset) TW_INLINE_LAMBDA {
      strip.partial ? sums.stream(strip.partial + at + offset, strip.partial_stride) : sums.zero();
    });

    const std::byte *a = strip.a[0];
    const std::byte *b = strip.b + column / kPanelColumns * strip.b_panel_stride +
                         column % kPanelColumns / kLanes * kTileRowBytes;
    const int64_t a_stride = strip.rows > 1 ? strip.a[1] - a : 0, b_stride = strip.b_row_stride;
    int64_t rows = (strip.depth + F::kBGroup - 1) / F::kBGroup;
    for (; rows >= kTileRows; rows -= kTileRows, a += kTileRowBytes, b += kTileRows * b_stride) {
      step(a, a_stride, band_rows, b, b_stride);
    }
    if (rows > 0) {  // A is padded with zeros to a whole tile, but the panel is not
      alignas(kCacheLine) std::byte padded[kTileRows][kVectors * kTileRowBytes] = {};
      for (int64_t row = 0; row < rows; ++row) {
        __builtin_memcpy(padded[row], b + row * b_stride, sizeof padded[row]);
      }
      step(a, a_stride, band_rows, padded[0], sizeof padded[0]);
    }

    for_each_sum(band_rows * strip.out_stride, [&](auto sums, int64_t offset) TW_INLINE_LAMBDA {
      sums.store(strip.out + at + offset, strip.out_stride);
    });
  }
};

template <class F, int kBands>
TW_INLINE void multiply_bands(const Strip &strip) {
  using Widest = Tiles<F, kBands, 4 / kBands>;
  const int64_t band_rows = (strip.rows + kBands - 1) / kBands;
  const int64_t lower_rows = strip.rows > band_rows ? strip.rows - band_rows : band_rows;
  const typename F::Set::TileConfiguration configuration(
      band_rows, band_rows, lower_rows, lower_rows, band_rows, lower_rows, kTileRows, kTileRows);
  for (int64_t column = 0; column < strip.columns;
       column += Widest::kMostVectors * Widest::kLanes) {
    Widest::multiply(strip, band_rows, column);
  }
}

template <class F>
void multiply_tiles(const Strip &strip) {
  using Sums = typename F::Sums;
  // For few rows the panel kernel is faster, since it reads B sequentially. It is substituted only
  // for integers, whose sums don't depend on the order of the additions.
  if constexpr (F::kSumDType == TW_INT32) {
    if (strip.rows <= F::Set::kTileRows) return multiply_panels<F>(strip);
  }
  strip.rows > kTileRows ? multiply_bands<F, 2>(strip) : multiply_bands<F, 1>(strip);
  for (int64_t row = 0; strip.bias && row < strip.rows; ++row) {
    std::byte *const out = strip.out + row * strip.out_stride;
    const std::byte *const bias = strip.bias + row * strip.bias_stride;
    for_each_vector<Sums>(strip.columns, [&](int64_t offset, int64_t) TW_INLINE_LAMBDA {
      Sums::store(out + offset, Sums::load(out + offset) + Sums::load(bias + offset));
    });
  }
}

}  // namespace
}  // namespace tw::gemm
