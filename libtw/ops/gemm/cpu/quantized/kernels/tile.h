// The micro-kernel for quantized weights, written once for every format and instruction set. Each
// element is summed in the order of K, so its value doesn't depend on the tile that it falls in.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/arithmetic.h"
#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

// `Codes` is a format, and A one of the arithmetics.
template <class Codes, class A, int kRows>
struct TileKernel {
  using Set = typename A::Set;
  using Reals = Simd<Set, float>;
  using Vector = typename Reals::Vector;
  using Words = typename A::Words;
  static constexpr int kVectors = Set::kTileVectors, kLanes = Reals::kLanes;
  static constexpr int64_t kColumns = kPanelColumns<Set>;
  static constexpr bool kHasStart = requires(RecordHeader header) { A::start(header); };

  // The sums of one segment fill most of the registers. The running totals then stay in memory,
  // where each is visited once for each segment.
  using Sums = std::conditional_t<A::kIsInteger, Words, Vector>[kRows][kVectors][A::kPlanes];
  using Totals = Vector[kRows][kVectors];
  static constexpr bool kHoldsTotals = kRows == 1;

  template <class Visit>
  TW_INLINE static void for_each(const Visit &visit) {
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(row, v);
    }
  }

  TW_INLINE static const RecordHeader &header(const std::byte *records, int row) {
    return *reinterpret_cast<const RecordHeader *>(records + row * A::kRecordBytes);
  }

  template <bool kIsFirst>
  TW_INLINE static void multiply_unit(Sums &sums, const std::byte *a, const Codes &decoder,
                                      const std::byte *codes) {
    unrolled<A::kSteps>([&]<int kStep>() TW_INLINE_LAMBDA {
      Words b[kVectors];
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) b[v] = decoder.template load<kStep>(codes, v);
      TW_UNROLL
      for (int i = 0; i < kRows * A::kPlanes; ++i) {
        const int row = i / A::kPlanes, plane = i % A::kPlanes;
        const Words element =
            A::template load<kStep>(a + row * A::kRecordBytes + plane * A::kPlaneBytes);
        TW_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          auto &sum = sums[row][v][plane];
          if constexpr (kIsFirst && kStep == 0) {
            sum = A::multiply(element, b[v]);
          } else {
            sum = A::template multiply_add<kStep>(element, b[v], sum);
          }
        }
      }
    });
  }

  // Moves `codes` past the segment.
  TW_INLINE static void multiply_segment(Sums &sums, const std::byte *records, int64_t units,
                                         const Codes &decoder, const std::byte *&codes) {
    const std::byte *a = records + sizeof(RecordHeader);
    const auto next_unit = [&]() TW_INLINE_LAMBDA {
      a += A::kUnitBytes;
      codes += Codes::kUnitBytes;
      // This barrier keeps the compiler from hoisting loads, which would spill registers.
      asm volatile("" ::: "memory");
    };
    if constexpr (kHasStart) {
      for_each([&](int row, int v)
                   TW_INLINE_LAMBDA { sums[row][v][0] = A::start(header(records, row)); });
      do {
        multiply_unit<false>(sums, a, decoder, codes);
        next_unit();
      } while (--units > 0);
    } else {
      multiply_unit<true>(sums, a, decoder, codes);
      next_unit();
      if (units == 1) return;
      multiply_unit<false>(sums, a, decoder, codes);
      next_unit();
    }
  }

  // The rests are a small product of their own, with one multiply-add for each segment.
  TW_INLINE static void add_rests(Totals &totals, const Tile &tile) {
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
      const std::byte *const records = tile.records + segment * kRows * A::kRecordBytes;
      const float *const rests = tile.numbers + (2 * segment + 1) * kColumns;
      for_each([&](int row, int v) TW_INLINE_LAMBDA {
        totals[row][v] = Reals::fma(Reals::splat(header(records, row).sum),
                                    Reals::load(rests + v * kLanes), totals[row][v]);
      });
    }
  }

  // The smaller factor goes first, so that a result within float32's range never overflows on the
  // way.
  TW_INLINE static Vector scaled(Vector total, Vector of_row, Vector of_column) {
    // Each comparison picks a NaN of the row.
    return total * (of_column < of_row ? of_column : of_row) *
           (of_column > of_row ? of_column : of_row);
  }

  [[gnu::noinline]] static void multiply(const Tile &tile) {
    float *const out = tile.sums;
    const auto at = [&](int row, int v)
                        TW_INLINE_LAMBDA { return out + row * kSumsStride + v * kLanes; };
    Totals totals;
    const auto get = [&](int row, int v) TW_INLINE_LAMBDA {
      return kHoldsTotals ? totals[row][v] : Reals::load(at(row, v));
    };
    const auto put = [&](int row, int v, Vector total) TW_INLINE_LAMBDA {
      if constexpr (kHoldsTotals) {
        totals[row][v] = total;
      } else {
        Reals::store(at(row, v), total);
      }
    };

    if (kHoldsTotals || tile.is_first || tile.has_rest) {
      for_each([&](int row, int v) TW_INLINE_LAMBDA { totals[row][v] = Vector{}; });
      if (!tile.is_first) {
        for_each([&](int row, int v)
                     TW_INLINE_LAMBDA { totals[row][v] = Reals::load(at(row, v)); });
      }
      if (A::kIsInteger && tile.has_rest) add_rests(totals, tile);
      for_each([&](int row, int v) TW_INLINE_LAMBDA { put(row, v, totals[row][v]); });
    }

    const Codes decoder(*tile.decoder);
    const std::byte *records = tile.records, *codes = tile.codes;
    const float *scales = tile.numbers;
    const int64_t units = tile.units_per_segment, ahead_step = tile.ahead_step;
    uintptr_t ahead = tile.ahead;
    for (int64_t left = tile.segments; left > 0; --left) {
      int64_t fetched = 0;
      do {
        prefetch(reinterpret_cast<const void *>(ahead), fetched);
      } while ((fetched += kCacheLine) < ahead_step);
      Sums sums;
      multiply_segment(sums, records, units, decoder, codes);
      for_each([&](int row, int v) TW_INLINE_LAMBDA {
        put(row, v,
            Reals::fma(A::total(header(records, row), sums[row][v]),
                       Reals::load(scales + v * kLanes), get(row, v)));
      });
      records += kRows * A::kRecordBytes;
      scales += 2 * kColumns;
      ahead += ahead_step;
    }

    if (tile.row_factors) {
      const float *const of_rows = tile.row_factors, *const of_columns = tile.column_factors;
      for_each([&](int row, int v) TW_INLINE_LAMBDA {
        put(row, v,
            scaled(get(row, v), Reals::splat(of_rows[row]), Reals::load(of_columns + v * kLanes)));
      });
    }
    if (kHoldsTotals) {
      for_each([&](int row, int v) TW_INLINE_LAMBDA { Reals::store(at(row, v), totals[row][v]); });
    }
  }
};

template <class Codes, class A, int kRows = A::kStripRows>
void multiply_strip(const Tile &tile) {
  if constexpr (kRows > 1) {
    if (tile.rows < kRows) return multiply_strip<Codes, A, kRows - 1>(tile);
  }
  TileKernel<Codes, A, kRows>::multiply(tile);
}

}  // namespace
}  // namespace tw::gemm::quantized
