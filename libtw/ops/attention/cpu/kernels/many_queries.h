// The kernel for many queries. It computes the transposed problem, with a query in each lane:
//   scores (keys, queries) = K @ transposed Q      sums (size, queries) += transposed V @ weights
// The elements of K and V are only ever broadcast, so neither needs transposing, and the softmax
// never has to combine the lanes of a vector.
#pragma once

#include "backend/cpu/transpose.h"
#include "ops/attention/cpu/kernels/prefetcher.h"

namespace tw::attention {
namespace {

template <class Set, class T>
class ManyQueries {
  using P = Parts<Set, T>;
  using S = typename P::S;
  using Vector = typename S::Vector;
  using Block = typename P::Block;
  static constexpr int kLanes = S::kLanes;
  // Blocks start at multiples of this, so a row's result doesn't depend on the rest of its task.
  static constexpr int kBlockKeys = 96;

 public:
  static constexpr int kTileRows = Set::kTileVectors * kLanes;

  static int64_t scratch_bytes(const Task &task) { return Layout(task).size * P::kSize; }

  static void run(const Task &task, std::byte *memory) {
    const Layout layout(task);
    T *const scratch = reinterpret_cast<T *>(memory);
    Tile tiles[kMostRows / kTileRows];
    Tile *end = tiles;
    for (int first = 0; first < task.count; first += kTileRows) {
      start(*end++, task, first, scratch + layout.tiles + first * layout.tile_height);
    }

    // Copying a block pays if several tiles read it, since long strides thrash the caches.
    const auto fetch = [&](const Matrix &matrix, Span keys, int64_t offset) {
      const bool packs = task.count > kTileRows || is_widened(matrix);
      return packs ? P::pack(matrix, keys, scratch + offset) : P::in_place(matrix, keys.begin);
    };
    const Span all = hull_of(task.rows, task.count);
    for (int64_t first = all.begin / kBlockKeys * kBlockKeys; first < all.end;
         first += kBlockKeys) {
      const Span block = all & Span{first, first + kBlockKeys};
      const Block keys = fetch(task.keys, block, layout.keys);
      const Block values = fetch(task.values, block, layout.values);
      Prefetcher prefetcher = prefetcher_for(task, block, all.end);
      for (Tile *tile = tiles; tile < end; ++tile) {
        const Span span = block & tile->hull;
        if (span.is_empty()) continue;
        const bool has_terms = !tile->plain.covers(span);
        if (has_terms && !write_terms(*tile, span, scratch)) continue;
        const auto trimmed = [&](Block whole) {
          return Block{whole.data + (span.begin - block.begin) * whole.stride, whole.stride};
        };
        with_constant<Set::kTileVectors>(tile->vectors, [&]<int kVectors>() {
          if (task.cap == 0) {
            score<kVectors>(*tile, trimmed(keys), span.size(), task.keys.columns, has_terms,
                            scratch, prefetcher);
          } else {
            T *const products = scratch + layout.products;
            score<kVectors>(*tile, trimmed(keys), span.size(), task.keys.columns, false, products,
                            prefetcher);
            cap(*tile, span.size(), task.cap, products, has_terms, scratch);
          }
          weigh(*tile, span.size(), scratch);
          mix<kVectors>(*tile, trimmed(values), span.size(), task.values.columns, scratch,
                        prefetcher);
        });
      }
    }
    for (Tile *tile = tiles; tile < end; ++tile) finish(*tile, task.values.columns);
  }

 private:
  // The offsets of the buffers in scratch memory, in elements. The scores come first.
  struct Layout {
    explicit Layout(const Task &task) {
      const int64_t block = least(kBlockKeys, task.keys.rows);
      tile_height = P::padded(task.keys.columns) + P::padded(task.values.columns);
      values = keys + block * P::packed_stride(task.keys);
      tiles = values + block * P::packed_stride(task.values);
      size = tiles + (task.count + kTileRows - 1) / kTileRows * kTileRows * tile_height;
    }
    int64_t products = kBlockKeys * kTileRows;  // before a soft cap
    int64_t keys = 2 * products, values, tiles, tile_height, size;
  };

  struct Tile {
    Vector peak[Set::kTileVectors], total[Set::kTileVectors];
    Vector next_peak[Set::kTileVectors];  // includes the current block
    Vector decay[Set::kTileVectors];      // what the current block scales the earlier sums by
    Row *rows;
    int count, vectors;
    T *queries, *sums;  // both transposed, with a stride of kTileRows
    Span hull;
    Span plain;         // the keys that every row sees, and adds no bias to
    bool shares_terms;  // whether all rows have the same mask and bias
    bool has_sums;
  };

  // Fetches what is needed after `block`: the next block, or else the start of the next task.
  static Prefetcher prefetcher_for(const Task &task, Span block, int64_t end) {
    Prefetcher prefetcher;
    if (block.end < end) {
      const Span next = {block.end, least(block.end + kBlockKeys, end)};
      prefetcher.add(task.values, next);
      prefetcher.add(task.keys, next);
    } else {
      prefetcher.add(task.ahead.values, {0, kBlockKeys});
      prefetcher.add(task.ahead.keys, {0, kBlockKeys});
      prefetcher.add(task.ahead.queries, {0, kMostRows});
      prefetcher.add(task.ahead.out, {0, kMostRows});
    }
    const int64_t strips = (block.size() + task.values.columns) / Set::kTileRows;
    prefetcher.spread_over(strips * ((task.count + kTileRows - 1) / kTileRows));
    return prefetcher;
  }

  static void start(Tile &tile, const Task &task, int first, T *memory) {
    tile.rows = task.rows + first;
    tile.count = static_cast<int>(least(task.count - first, kTileRows));
    tile.vectors = (tile.count + kLanes - 1) / kLanes;
    tile.queries = memory;
    tile.sums = memory + P::padded(task.keys.columns) * kTileRows;
    tile.plain = tile.hull = hull_of(tile.rows, tile.count);
    tile.shares_terms = true;
    tile.has_sums = false;
    for (const Row *row = tile.rows; row < tile.rows + tile.count; ++row) {
      tile.plain = tile.plain & (row->mask || row->bias ? Span{0, 0} : Span{row->begin, row->end});
      tile.shares_terms &= row->mask == tile.rows->mask && row->bias == tile.rows->bias;
    }

    const T scale = static_cast<T>(task.scale);
    const int64_t size = task.keys.columns;
    for (int v = 0; v < tile.vectors; ++v) {
      tile.peak[v] = S::splat(P::kHidden);
      tile.total[v] = Vector{};
      for_each_vector<S>(size, [&](int64_t offset, int64_t count) TW_INLINE_LAMBDA {
        transpose_rows(tile, v, tile.queries + offset / P::kSize * kTileRows,
                       [&](const Row &row)
                           TW_INLINE_LAMBDA { return S::load(row.query + offset, count) * scale; });
      });
    }
  }

  // Stores `load(row)` for the rows of vector `v`, each as a column. Spare lanes repeat a row.
  template <class Load>
  TW_INLINE static void transpose_rows(const Tile &tile, int v, T *to, const Load &load) {
    Vector square[kLanes];
    TW_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      square[i] = load(tile.rows[least(v * kLanes + i, tile.count - 1)]);
    }
    Transpose<S>::run(square);
    TW_UNROLL
    for (int i = 0; i < kLanes; ++i) S::store(to + i * kTileRows + v * kLanes, square[i]);
  }

  // Writes what is to be added to each score. Returns false if every key is hidden.
  static bool write_terms(const Tile &tile, Span span, T *scores) {
    typename S::Mask is_seen{};
    const auto terms_of = [&](const Row &row, int64_t key) TW_INLINE_LAMBDA {
      const Vector terms = P::terms_of(row, span.begin + key);
      is_seen |= terms != P::kHidden;
      return terms;
    };
    if (!tile.shares_terms) {
      for (int v = 0; v < tile.vectors; ++v) {
        for (int64_t key = 0; key < span.size(); key += kLanes) {
          transpose_rows(tile, v, scores + key * kTileRows,
                         [&](const Row &row) TW_INLINE_LAMBDA { return terms_of(row, key); });
        }
      }
      return P::any(is_seen);
    }

    Row shared = *tile.rows;
    shared.begin = span.begin;
    shared.end = span.end;
    T terms[kBlockKeys];
    for (int64_t key = 0; key < span.size(); key += kLanes) {
      S::store(terms + key, terms_of(shared, key));
    }
    for (int v = 0; v < tile.vectors; ++v) {
      Vector begin{}, end{}, position{};
      for (int i = 0; i < kLanes; ++i) {
        const Row &row = tile.rows[least(v * kLanes + i, tile.count - 1)];
        begin[i] = static_cast<T>(row.begin - span.begin);
        end[i] = static_cast<T>(row.end - span.begin);
      }
      for (int64_t key = 0; key < span.size(); ++key, position += 1) {
        const Vector from_begin = position < begin ? S::splat(P::kHidden) : S::splat(terms[key]);
        S::store(scores + key * kTileRows + v * kLanes,
                 position < end ? from_begin : S::splat(P::kHidden));
      }
    }
    return P::any(is_seen);
  }

  // Calls `body.template operator()<height>(first)` for strips that cover `count` rows. A strip of
  // one row can't hide the latency of a multiply-add, so an even count never ends in such strips.
  template <class Body>
  TW_INLINE static void for_each_strip(int64_t count, const Body &body) {
    constexpr int kTall = Set::kTileRows, kShort = 4;
    int64_t first = 0;
    if constexpr (kTall > kShort) {
      for (; count - first >= kTall; first += kTall) {
        const int64_t left = count - first;
        if (left < kTall + kShort && left % kShort < left - kTall) break;
        body.template operator()<kTall>(first);
      }
    }
    for (; count - first >= kShort; first += kShort) body.template operator()<kShort>(first);
    for (; first < count; ++first) body.template operator()<1>(first);
  }

  template <int kVectors>
  [[gnu::noinline]] static void score(Tile &tile, Block keys, int64_t count, int64_t size,
                                      bool has_terms, T *scores, Prefetcher &prefetcher) {
    for (int v = 0; v < kVectors; ++v) tile.next_peak[v] = tile.peak[v];
    for_each_strip(count, [&]<int kRows>(int64_t first) TW_INLINE_LAMBDA {
      prefetcher.take_turn();
      Vector sums[kRows][kVectors];
      P::for_each(sums, [](Vector &sum, int, int) TW_INLINE_LAMBDA { sum = Vector{}; });
      P::multiply(sums, keys.data + first * keys.stride, keys.stride, 1, {tile.queries, kTileRows},
                  size);
      T *const strip = scores + first * kTileRows;
      if (has_terms) {
        P::for_each(sums, [&](Vector &sum, int row, int v) TW_INLINE_LAMBDA {
          sum = P::with_terms(sum, S::load(strip + row * kTileRows + v * kLanes));
        });
      }
      P::for_each(sums, [&](Vector &sum, int row, int v) TW_INLINE_LAMBDA {
        S::store(strip + row * kTileRows + v * kLanes, sum);
        if (row > 0) sum = P::larger(sums[row - 1][v], sum);
      });
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        tile.next_peak[v] = P::larger(tile.next_peak[v], sums[kRows - 1][v]);
      }
    });
  }

  // Makes the scores from the products that score() has left, and finds their peaks again.
  [[gnu::noinline]] static void cap(Tile &tile, int64_t count, double limit, const T *products,
                                    bool has_terms, T *scores) {
    for (int v = 0; v < tile.vectors; ++v) {
      Vector peak = tile.peak[v];
      for (int64_t at = v * kLanes; at < count * kTileRows; at += kTileRows) {
        Vector score = P::capped(S::load(products + at), limit);
        if (has_terms) score = P::with_terms(score, S::load(scores + at));
        S::store(scores + at, score);
        peak = P::larger(peak, score);
      }
      tile.next_peak[v] = peak;
    }
  }

  // Turns the scores into weights.
  [[gnu::noinline]] static void weigh(Tile &tile, int64_t count, T *scores) {
    for (int v = 0; v < tile.vectors; ++v) {
      const Vector reference = P::reference_for(tile.next_peak[v]);
      Vector total{};
#pragma GCC unroll 4
      for (int64_t key = 0; key < count; ++key) {
        T *const at = scores + key * kTileRows + v * kLanes;
        const Vector weight = P::weight_of(S::load(at) - reference);
        S::store(at, weight);
        total += weight;
      }
      tile.decay[v] = P::weight_of(tile.peak[v] - reference);
      tile.total[v] = S::fma(tile.total[v], tile.decay[v], total);
      tile.peak[v] = tile.next_peak[v];
    }
  }

  template <int kVectors>
  [[gnu::noinline]] static void mix(Tile &tile, Block values, int64_t count, int64_t size,
                                    const T *weights, Prefetcher &prefetcher) {
    for_each_strip(size, [&]<int kRows>(int64_t first) TW_INLINE_LAMBDA {
      prefetcher.take_turn();
      Vector sums[kRows][kVectors];
      P::for_each(sums, [](Vector &sum, int, int) TW_INLINE_LAMBDA { sum = Vector{}; });
      P::multiply(sums, values.data + first, 1, values.stride, {weights, kTileRows}, count);
      T *const strip = tile.sums + first * kTileRows;
      if (tile.has_sums) {
        P::for_each(sums, [&](Vector &sum, int row, int v) TW_INLINE_LAMBDA {
          sum = S::fma(S::load(strip + row * kTileRows + v * kLanes), tile.decay[v], sum);
        });
      }
      P::for_each(sums, [&](Vector &sum, int row, int v) TW_INLINE_LAMBDA {
        S::store(strip + row * kTileRows + v * kLanes, sum);
      });
    });
    tile.has_sums = true;
  }

  static void finish(const Tile &tile, int64_t size) {
    for (int v = 0; v < tile.vectors; ++v) {
      Row *const rows = tile.rows + v * kLanes;
      const int64_t count = least(tile.count - v * kLanes, kLanes);
      for (int i = 0; i < count; ++i) {
        rows[i].peak = tile.peak[v][i];
        rows[i].total = tile.total[v][i];
      }
      if (!tile.has_sums) continue;
      const Vector share = 1 / tile.total[v];
      for_each_vector<S>(size, [&](int64_t offset, int64_t width) TW_INLINE_LAMBDA {
        const T *const sums = tile.sums + offset / P::kSize * kTileRows + v * kLanes;
        Vector square[kLanes];
        TW_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = S::load(sums + i * kTileRows) * share;
        Transpose<S>::run(square);
        TW_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (i < count) S::store(rows[i].out + offset, square[i], width);
        }
      });
    }
  }
};

}  // namespace
}  // namespace tw::attention
