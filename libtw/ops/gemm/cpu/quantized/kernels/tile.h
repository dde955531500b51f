// The micro-kernel for quantized weights, written once for every format and instruction set. Each
// element is summed in the order of K, so its value doesn't depend on the tile that it falls in.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/arithmetic.h"
#include "ops/gemm/cpu/quantized/kernels/codes.h"

namespace tw::gemm::quantized {
namespace {

// Keeps GCC from loading a vector again for each use.
template <class Vector>
TW_INLINE Vector pinned(Vector vector) {
#if defined(__AVX2__)
  if constexpr (sizeof vector == 32) asm("" : "+x"(vector));
#endif
  return vector;
}

// Keeps the multiply-adds in order. On Arm, GCC would otherwise run through each sum's steps in
// turn, which holds all of a unit's codes in registers and spills the sums.
template <class Vector>
TW_INLINE Vector in_order(Vector sum) {
#if defined(__aarch64__)
  asm volatile("" : "+w"(sum));
#endif
  return sum;
}

// `Codes` is a format, and A one of the arithmetics. With kHasStreams, the kernel takes a segment
// of each of several panels in turn.
template <class Codes, class A, int kRows, bool kHasStreams = false>
struct TileKernel {
  using Set = typename A::Set;
  using Reals = Simd<Set, float>;
  using Vector = typename Reals::Vector;
  using Words = typename A::Words;
  static constexpr int kVectors = Set::kTileVectors, kLanes = Reals::kLanes;
  static constexpr int64_t kColumns = kPanelColumns<Set>;
  static constexpr bool kHasStart = requires(RecordHeader header) { A::start(header); };

  // The sums of one segment fill most of the registers. The running totals stay in memory,
  // where each is visited once for each segment.
  using Sums = std::conditional_t<A::kIsInteger, Words, Vector>[kRows][kVectors][A::kPlanes];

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

  // How far a stream's prefetches are ahead of its loads. Longer leads are slower on Zen 3.
  static constexpr int64_t kLead = Codes::kUnitBytes > 256 ? 2 * Codes::kUnitBytes : 512;

  // Streams are multiplied soon after they arrive, and so are fetched into the L1 cache.
  TW_INLINE static void fetch(uintptr_t start, int64_t bytes) {
    int64_t done = 0;
    do {
      __builtin_prefetch(reinterpret_cast<const void *>(start + done), 0, kHasStreams ? 3 : 2);
    } while ((done += kCacheLine) < bytes);
  }

  // The first step of a segment may start the sum, which is not read then.
  template <bool kStarts, int kStep, class Sum>
  TW_INLINE static Sum step(Words a, Words codes, const Sum &sum) {
    if constexpr (kStarts) {
      return A::multiply(a, codes);
    } else {
      return A::template multiply_add<kStep>(a, codes, sum);
    }
  }

  template <bool kIsFirst>
  TW_INLINE static void multiply_unit(Sums &sums, const std::byte *a, const Codes &decoder,
                                      const std::byte *codes) {
    if (kHasStreams) fetch(reinterpret_cast<uintptr_t>(codes) + kLead, Codes::kUnitBytes);
    unrolled<A::kSteps>([&]<int kStep>() TW_INLINE_LAMBDA {
      Words b[kVectors];
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) b[v] = pinned(decoder.template load<kStep>(codes, v));
      TW_UNROLL
      for (int i = 0; i < kRows * A::kPlanes; ++i) {
        const int row = i / A::kPlanes, plane = i % A::kPlanes;
        const Words element =
            A::template load<kStep>(a + row * A::kRecordBytes + plane * A::kPlaneBytes);
        TW_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          auto &sum = sums[row][v][plane];
          sum = in_order(step < kIsFirst && kStep == 0, kStep > (element, b[v], sum));
        }
      }
    });
  }

  TW_INLINE static void multiply_segment(Sums &sums, const std::byte *records, int64_t units,
                                         const Codes &decoder, const std::byte *codes) {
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

  TW_INLINE static float *total_at(float *totals, int row, int v) {
    return totals + row * kSumsStride + v * kLanes;
  }

  // Clears the totals for the first chunk, and adds the rests. They are a small product of their
  // own, with one multiply-add for each segment.
  TW_INLINE static void start(const Tile &tile, const float *numbers, float *out) {
    Vector totals[kRows][kVectors] = {};
    if (!tile.is_first) {
      for_each([&](int row, int v)
                   TW_INLINE_LAMBDA { totals[row][v] = Reals::load(total_at(out, row, v)); });
    }
    const int64_t segments = A::kIsInteger && tile.has_rest ? tile.segments : 0;
    for (int64_t segment = 0; segment < segments; ++segment) {
      const std::byte *const records = tile.records + segment * kRows * A::kRecordBytes;
      const float *const rests = numbers + (2 * segment + 1) * kColumns;
      for_each([&](int row, int v) TW_INLINE_LAMBDA {
        totals[row][v] = Reals::fma(Reals::splat(header(records, row).sum),
                                    Reals::load(rests + v * kLanes), totals[row][v]);
      });
    }
    for_each([&](int row, int v)
                 TW_INLINE_LAMBDA { Reals::store(total_at(out, row, v), totals[row][v]); });
  }

  TW_INLINE static void add_segment(const Sums &sums, const std::byte *records, const float *scales,
                                    float *out) {
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      // The header is read for all the vectors first, since the compiler would read it again after
      // a store.
      Vector products[kVectors];
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) products[v] = A::total(header(records, row), sums[row][v]);
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        float *const total = total_at(out, row, v);
        Reals::store(total,
                     Reals::fma(products[v], Reals::load(scales + v * kLanes), Reals::load(total)));
      }
    }
  }

  // The smaller factor goes first, so that a result within float32's range never overflows on the
  // way. Each comparison picks a NaN of the row.
  TW_INLINE static void apply_factors(const float *of_rows, const float *of_columns, float *out) {
    for_each([&](int row, int v) TW_INLINE_LAMBDA {
      const Vector of_row = Reals::splat(of_rows[row]);
      const Vector of_column = Reals::load(of_columns + v * kLanes);
      float *const total = total_at(out, row, v);
      Reals::store(total, Reals::load(total) * (of_column < of_row ? of_column : of_row) *
                              (of_column > of_row ? of_column : of_row));
    });
  }

  [[gnu::noinline]] static void multiply(const Tile &given) {
    const Tile tile = given;  // a copy, which the stores can't alias
    constexpr int64_t kDecodedCount = decoded_count(kColumns);
    const int64_t streams = kHasStreams ? tile.streams : 1;
    for (int64_t i = 0; i < streams; ++i) {
      if (kHasStreams) fetch(tile.fetch_start + kLead + i * tile.stream_bytes, tile.fetch_bytes);
      if (!tile.is_first && !tile.has_rest) continue;
      start(tile, tile.numbers + i * kDecodedCount, tile.sums + i * tile.stream_columns);
    }
    const Codes decoder(*tile.decoder);
    for (int64_t segment = 0; segment < tile.segments; ++segment) {
      const std::byte *const records = tile.records + segment * kRows * A::kRecordBytes;
      const std::byte *const codes =
          tile.codes + segment * tile.units_per_segment * Codes::kUnitBytes;
      const float *const scales = tile.numbers + 2 * segment * kColumns;
      if (!kHasStreams) fetch(tile.fetch_start + segment * tile.fetch_bytes, tile.fetch_bytes);
      for (int64_t i = 0; i < streams; ++i) {
        Sums sums;
        multiply_segment(sums, records, tile.units_per_segment, decoder,
                         codes + i * tile.stream_bytes);
        add_segment(sums, records, scales + i * kDecodedCount, tile.sums + i * tile.stream_columns);
      }
    }
    for (int64_t i = 0; i < streams && tile.row_factors; ++i) {
      apply_factors(tile.row_factors, tile.column_factors + i * tile.stream_columns,
                    tile.sums + i * tile.stream_columns);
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
