// The panel kernel's loop for the bulk of a large product: full tiles, over a deep block of B.
//
// PanelTile::multiply() meters out any amount of prefetching, with counters and branches that cost
// a few percent of the peak. Here every round of the loop is the same, and advances one cache line
// along A. The sums have the same bits.
#pragma once

#include "ops/gemm/cpu/kernels/panel_kernel.h"

namespace tw::gemm {
namespace {

template <class F>
struct SteadyTiles {
  static constexpr int kRows = F::Set::kTileRows;
  using Full = PanelTile<F, kRows, F::Set::kTileVectors>;
  static constexpr int64_t kSize = sizeof(typename F::Sum), kTileBytes = Full::kColumns * kSize;
  static constexpr int kStepsPerRound = kCacheLine / kSize;
  // Each tile prefetches up to this many of the next strip's rows, so two tiles cover a strip.
  static constexpr int kRowsAhead = (kRows + 1) / 2;

  static bool suits(const Strip &strip) {
    return strip.rows == kRows && strip.columns >= 2 * Full::kColumns &&
           strip.depth >= 2 * kRows * kStepsPerRound && strip.next_c.bytes == 0 &&
           strip.next_b_step * kStepsPerRound <= kCacheLine;
  }

  // An unaligned row may end in one more cache line. No line is prefetched twice, since a second
  // prefetch of a line that is still on its way stalls the loop.
  TW_INLINE static void prefetch_row(const std::byte *row) {
    TW_UNROLL
    for (int64_t offset = 0; offset < kTileBytes; offset += kCacheLine) prefetch(row, offset);
    const uintptr_t last =
        reinterpret_cast<uintptr_t>(row) % kCacheLine + (kTileBytes - 1) % kCacheLine;
    if (last >= kCacheLine) prefetch(row, kTileBytes - 1);
  }

  TW_INLINE static void accumulate(typename Full::Tile &sums, const Strip &strip, int64_t tile,
                                   int64_t share) {
    const std::byte *a[kRows], *ahead[kRowsAhead];
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) a[row] = strip.a[row];
    TW_UNROLL
    for (int i = 0; i < kRowsAhead; ++i) {
      const int64_t row = tile * share + i;
      ahead[i] = i < share && row < kRows ? strip.next_a.rows[row] : a[i];
    }
    const std::byte *b = strip.b + tile * strip.b_panel_stride;
    const int64_t at = tile * kTileBytes, row_stride = strip.b_row_stride;
    const auto step = [&](int64_t k) TW_INLINE_LAMBDA {
      Full::step(sums, a, k, b, 0, 0);
      b += row_stride;
      asm volatile("" : "+r"(b)::"memory");  // as in PanelTile::accumulate()
    };
    const void *const next_b =
        reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(b) + strip.next_b_offset);
    int64_t k = 0;
    for (; k + kStepsPerRound <= strip.depth; k += kStepsPerRound) {
      // This barrier keeps one index for all the rows, instead of a pointer for each.
      asm("" : "+r"(k));
      // The rows of C may come from main memory, and all at once would fill the cache's miss queue.
      if (const uint64_t row = static_cast<uint64_t>(k) / kStepsPerRound; row < kRows)
          [[unlikely]] {
        prefetch_row(strip.out + at + row * strip.out_stride);
        if (strip.partial && strip.partial != strip.out)
          prefetch_row(strip.partial + at + row * strip.partial_stride);
      }
      unrolled<kStepsPerRound>([&]<int kStep>() TW_INLINE_LAMBDA {
        if constexpr (kStep % 2 == 0 && kStep / 2 < kRowsAhead)
          prefetch(ahead[kStep / 2], k * kSize);
        if constexpr (kStep == 2 * kRowsAhead) prefetch(next_b, k * strip.next_b_step);
        step(k + kStep);
      });
    }
#pragma GCC unroll 1
    for (; k < strip.depth; ++k) step(k);
  }

  // Computes tile number `tile`, which prefetches `share` of the next strip's rows.
  [[gnu::noinline]] static void multiply(const Strip &strip, int64_t tile, int64_t share) {
    typename Full::Tile sums;
    Full::for_each(sums, 0,
                   [](auto &sum, int64_t) TW_INLINE_LAMBDA { sum = typename F::Vector{}; });
    accumulate(sums, strip, tile, share);
    Full::store(sums, strip, tile * kTileBytes);
  }
};

// As multiply_panels(), for a format whose operands are all of one type.
template <class F>
void multiply_steadily(const Strip &strip) {
  using Tiles = SteadyTiles<F>;
  constexpr int kColumns = Tiles::Full::kColumns;
  if (!Tiles::suits(strip)) return multiply_panels<F>(strip);
  const int64_t tiles = strip.columns / kColumns;
  int64_t share = 0;
  while (strip.next_a.bytes && share * tiles < Tiles::kRows) ++share;
  for (int64_t tile = 0; tile < tiles; ++tile) Tiles::multiply(strip, tile, share);
  if (tiles * kColumns == strip.columns) return;
  RowFetcher next_rows(strip);
  multiply_panel<F, Tiles::kRows, F::Set::kTileVectors>(strip, tiles * kColumns, next_rows);
}

}  // namespace
}  // namespace tw::gemm
