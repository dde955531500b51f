// The micro-kernel for B in panels, written once for every instruction set and weight format.
#pragma once

#include "backend/cpu/vector.h"
#include "ops/gemm/cpu/kernels/epilogue.h"
#include "ops/gemm/cpu/kernels/prefetchers.h"

namespace tw::gemm {
namespace {

// A tile of the result that fits in registers. Each element is summed in the order of K, so its
// value doesn't depend on the tile that it falls in.
template <class F, int kRows, int kVectors>
struct PanelTile {
  using Sums = typename F::Sums;
  using Word = typename F::Word;
  using Operand = typename F::Words::Vector;
  using Tile = typename Sums::Vector[kRows][kVectors];
  static constexpr int kPanelVectors = F::Set::kTileVectors;
  static constexpr int kPanels = (kVectors + kPanelVectors - 1) / kPanelVectors;
  static constexpr int kColumns = kVectors * Sums::kLanes;
  static constexpr int kParts = F::kBGroup / F::kAGroup;
  static constexpr int64_t kVectorBytes = Sums::kLanes * F::kBGroup * sizeof(typename F::B);
  // kStepsPerRound is the unroll factor along K, and kStepsPerFetch is the number of steps between
  // prefetches of B. Steps that read more of B prefetch more often, so that each burst of
  // prefetches stays small.
  static constexpr int kStepsPerRound = 8;
  static constexpr int kStepsPerFetch = kVectors * kVectorBytes / kParts > 2 * kCacheLine ? 2 : 4;
  static_assert(kStepsPerFetch % kParts == 0);

  // Multiplies word `k` of each row of A by one part of a row of B. The operand with fewer vectors
  // is held in registers, and the other is loaded one vector at a time.
  TW_INLINE static void step(Tile &sums, const std::byte *const (&a)[kRows], int64_t k,
                             const std::byte *b, int64_t panel_stride, int part) {
    const auto load_a = [&](int row) TW_INLINE_LAMBDA {
      return F::Words::splat(load_scalar<Word>(a[row] + k * int64_t{sizeof(Word)}));
    };
    const auto load_b = [&](int v) TW_INLINE_LAMBDA {
      return F::load_b(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kVectorBytes,
                       part);
    };
    constexpr bool kHoldsA = kRows < kVectors;
    constexpr int kHeld = kHoldsA ? kRows : kVectors, kPassing = kHoldsA ? kVectors : kRows;
    Operand held[kHeld];
    TW_UNROLL
    for (int i = 0; i < kHeld; ++i) held[i] = kHoldsA ? load_a(i) : load_b(i);
    TW_UNROLL
    for (int j = 0; j < kPassing; ++j) {
      const Operand passing = kHoldsA ? load_b(j) : load_a(j);
      TW_UNROLL
      for (int i = 0; i < kHeld; ++i) {
        if constexpr (kHoldsA) {
          sums[i][j] = F::multiply_add(held[i], passing, sums[i][j]);
        } else {
          sums[j][i] = F::multiply_add(passing, held[i], sums[j][i]);
        }
      }
    }
  }

  TW_INLINE static void accumulate(Tile &sums, const Strip &strip, const std::byte *b,
                                   RowFetcher &strip_fetcher) {
    const std::byte *a[kRows];
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) a[row] = strip.a[row];
    const int64_t steps = (strip.depth + F::kAGroup - 1) / F::kAGroup;
    const int64_t row_stride = strip.b_row_stride, panel_stride = strip.b_panel_stride;
    const auto run_step = [&](int64_t k, int part) TW_INLINE_LAMBDA {
      step(sums, a, k, b, panel_stride, part);
      if (part == kParts - 1) b += row_stride;
      // This barrier keeps the compiler from hoisting loads or keeping an address for each step,
      // either of which would spill registers.
      asm volatile("" : "+r"(b)::"memory");
    };

    int64_t k = 0;
    if (strip.next_b_step || !strip_fetcher.is_idle()) {
      PanelFetcher<kPanels> next_b(strip, b, strip.next_b_step * (kStepsPerFetch / kParts));
      RowFetcher next_rows = strip_fetcher;  // a copy, which can stay in registers
      for (; k + kStepsPerRound <= steps; k += kStepsPerRound) {
        next_rows.take_turn<kRows>(strip, kStepsPerRound * F::kAGroup * kColumns);
        unrolled<kStepsPerRound>([&]<int kStep>() TW_INLINE_LAMBDA {
          if (kStep % kStepsPerFetch == 0) next_b.take_turn();
          run_step(k + kStep, kStep % kParts);
        });
      }
      strip_fetcher = next_rows;
    }
    // If there is nothing to prefetch, this loop covers all of K, which avoids the set-up of the
    // loop above.
#pragma GCC unroll 1
    for (; k + kParts <= steps; k += kParts) {
      unrolled<kParts>([&]<int kPart>() TW_INLINE_LAMBDA { run_step(k + kPart, kPart); });
    }
    if (kParts > 1 && k < steps) step(sums, a, k, b, panel_stride, 0);
  }

  template <class Visit>
  TW_INLINE static void for_each(Tile &sums, int64_t stride, const Visit &visit) {
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row * stride + v * Sums::kBytes);
    }
  }

  // Adds the strip's addends to the sums, and stores them. `at` is the tile's offset in a row.
  TW_INLINE static void store(Tile &sums, const Strip &strip, int64_t at) {
    const auto add = [&](const std::byte *addend, int64_t stride) TW_INLINE_LAMBDA {
      if (!addend) return;
      for_each(sums, stride, [&](auto &sum, int64_t offset) TW_INLINE_LAMBDA {
        sum += Sums::load(addend + at + offset);
      });
    };
    add(strip.partial, strip.partial_stride);
    add(strip.bias, strip.bias_stride);
    if constexpr (std::is_floating_point_v<typename F::Sum>) {
      if (strip.clamp) {
        const VectorClamp<Sums> clamp(*strip.clamp);
        for_each(sums, 0, [&](auto &sum, int64_t) TW_INLINE_LAMBDA { sum = clamp(sum); });
      }
    }
    std::byte *const out = strip.out + at;
    for_each(sums, strip.out_stride,
             [&](auto &sum, int64_t offset) TW_INLINE_LAMBDA { Sums::store(out + offset, sum); });
  }

  // Computes the tile that starts at `column`.
  [[gnu::noinline]] static void multiply(const Strip &strip, int64_t column,
                                         RowFetcher &next_rows) {
    const int64_t at = column * int64_t{sizeof(typename F::Sum)};
    std::byte *const out = strip.out + at;
    Tile sums;
    for_each(sums, strip.out_stride, [&](auto &sum, int64_t offset) TW_INLINE_LAMBDA {
      sum = typename Sums::Vector{};
      prefetch(out, offset);
    });
    if (strip.partial && strip.partial != strip.out) {
      for_each(sums, strip.partial_stride, [&](auto &, int64_t offset) TW_INLINE_LAMBDA {
        prefetch(strip.partial, at + offset);
      });
    }
    constexpr int64_t kPanelColumns = kPanelVectors * Sums::kLanes;
    accumulate(sums, strip,
               strip.b + column / kPanelColumns * strip.b_panel_stride +
                   column % kPanelColumns / Sums::kLanes * kVectorBytes,
               next_rows);
    store(sums, strip, at);
  }

  // Computes all whole tiles of a strip whose B is a few long rows, and returns where they end.
  // Such tiles are so shallow that a call and the prefetches for each would take most of their
  // time.
  [[gnu::noinline]] static int64_t sweep(const Strip &__restrict strip) {
    const std::byte *a[kRows];
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) a[row] = strip.a[row];
    const int64_t steps = strip.depth / F::kAGroup, end = strip.columns / kColumns * kColumns;
    for (int64_t column = 0; column < end; column += kColumns) {
      Tile sums = {};
      const std::byte *b = strip.b + column / Sums::kLanes * kVectorBytes;
#pragma GCC unroll 1
      for (int64_t k = 0; k < steps; ++k, b += strip.b_row_stride) {
        step(sums, a, k, b, kPanelVectors * kVectorBytes, 0);
      }
      store(sums, strip, column * int64_t{sizeof(typename F::Sum)});
    }
    return end;
  }
};

// Picks the narrowest tile that covers what is left of the strip.
template <class F, int kRows, int kVectors>
TW_INLINE void multiply_panel(const Strip &strip, int64_t column, RowFetcher &next_rows) {
  if constexpr (kVectors > 1) {
    if (strip.columns - column <= (kVectors - 1) * F::Sums::kLanes) {
      return multiply_panel<F, kRows, kVectors - 1>(strip, column, next_rows);
    }
  }
  PanelTile<F, kRows, kVectors>::multiply(strip, column, next_rows);
}

template <class F, int kRows = F::Set::kTileRows>
void multiply_panels(const Strip &strip) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return multiply_panels<F, kRows - 1>(strip);
  }
  // A strip of few rows leaves enough registers free for several panels at once. That hides the
  // latency of a multiply-add, and reads several streams from memory.
  constexpr int kVectors = F::Set::kTileVectors, kMostPanels = kMaxTileVectors / kVectors;
  constexpr int kFitting = (F::Set::kRegisters - F::kSpareRegisters - kRows - 1) / kRows / kVectors;
  constexpr int kPanels = kFitting >= kMostPanels ? kMostPanels : kFitting >= 2 ? 2 : 1;
  using Wide = PanelTile<F, kRows, kPanels * kVectors>;
  RowFetcher next_rows(strip);
  int64_t column = 0;
  if constexpr (F::kBGroup == 1) {
    constexpr int kTwoLines = 2 * kCacheLine / Wide::kVectorBytes;
    constexpr int kBite = kTwoLines < kPanels * kVectors ? kTwoLines : kPanels * kVectors;
    if (strip.b_is_streamed) column = PanelTile<F, kRows, kBite>::sweep(strip);
  }
  for (; column + Wide::kColumns <= strip.columns; column += Wide::kColumns) {
    Wide::multiply(strip, column, next_rows);
  }
  for (; column < strip.columns; column += kVectors * F::Sums::kLanes) {
    multiply_panel<F, kRows, kVectors>(strip, column, next_rows);
  }
}

}  // namespace
}  // namespace tw::gemm
