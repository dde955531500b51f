// The kernel for too few queries to fill a vector, as in a step of a decoder. Its vectors run along
// the keys and values, which it reads once for all heads of a group.
#pragma once

#include "backend/cpu/transpose.h"
#include "ops/attention/cpu/kernels/prefetcher.h"

namespace tw::attention {
namespace {

template <class Set, class T>
class FewQueries {
  using P = Parts<Set, T>;
  using S = typename P::S;
  using Vector = typename S::Vector;
  using Block = typename P::Block;
  static constexpr int kLanes = S::kLanes;
  // A block's keys and values fit in the L1 cache for heads of up to 128 elements.
  static constexpr int kBlockKeys = 32, kKeysPerTurn = 8;
  // The largest tile of the product with the values that fits in registers.
  static constexpr int kFittingRows = Set::kRegisters > 16 ? 4 : 3, kMixedVectors = 4;
  static constexpr int kMixedRows = kFittingRows < kLanes ? kFittingRows : kLanes;

 public:
  static constexpr int kTileRows = kLanes;

  static int64_t scratch_bytes(const Task &task) { return Layout(task).size * P::kSize; }

  static void run(const Task &task, std::byte *memory) {
    const Span all = hull_of(task.rows, task.count);
    FewQueries kernel(task, all, reinterpret_cast<T *>(memory));
    for (int64_t first = all.begin; first < all.end; first += kBlockKeys) {
      const Span block = all & Span{first, first + kBlockKeys};
      kernel.prefetcher_.spread(block.size(), kernel.count_turns(block));
      if (!kernel.write_terms(block)) {
        kernel.prefetch_now(block.size());
        continue;
      }
      for (int64_t key = block.begin; key < block.end; key += kLanes) {
        kernel.score(block & Span{key, key + kLanes}, key - first);
      }
      kernel.weigh(block.size());
      kernel.mix(block);
    }
    kernel.finish();
  }

 private:
  // The sizes and the offsets of the buffers in scratch memory, in elements. The queries come
  // first.
  struct Layout {
    explicit Layout(const Task &task)
        : key_size(P::padded(task.keys.columns)), value_size(P::padded(task.values.columns)) {
      sums = task.count * key_size;
      keys = sums + task.count * value_size;
      values = keys + kLanes * P::packed_stride(task.keys);
      size = values + least(kBlockKeys, task.values.rows) * P::packed_stride(task.values);
    }
    int64_t key_size, value_size, sums, keys, values, size;
  };

  FewQueries(const Task &task, Span all, T *scratch)
      : task_(task), layout_(task), scratch_(scratch), prefetcher_(task, all) {
    // The prefetcher stays one block ahead.
    prefetch_now(kBlockKeys);
    const T scale = static_cast<T>(task.scale);
    for (int row = 0; row < task.count; ++row) {
      peak_[row] = S::splat(P::kHidden);
      total_[row] = Vector{};
      auto *const query = reinterpret_cast<std::byte *>(scratch + row * layout_.key_size);
      for_each_vector<S>(task.keys.columns, [&](int64_t offset, int64_t count) {
        S::store(query + offset, S::load(task.rows[row].query + offset, count) * scale);
      });
    }
    __builtin_memset(sums_of(0), 0, task.count * layout_.value_size * P::kSize);
  }

  T *sums_of(int64_t row) const { return scratch_ + layout_.sums + row * layout_.value_size; }

  void prefetch_now(int64_t keys) {
    prefetcher_.spread(keys, 1);
    prefetcher_.take_turn();
  }

  // The prefetcher has a turn for each row in score() and weigh(), and for each few keys of a tile.
  int64_t count_turns(Span block) const {
    const auto pieces = [](int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; };
    const int64_t tiles =
        pieces(task_.count, kMixedRows) * pieces(task_.values.columns, kMixedVectors * kLanes);
    return task_.count * (pieces(block.size(), kLanes) + 1) +
           tiles * pieces(block.size(), kKeysPerTurn);
  }

  static bool is_in_vectors(const Matrix &matrix) {
    return !is_widened(matrix) && matrix.columns % kLanes == 0;
  }

  // Exchanges the lanes of `a` and `b` so that lanes which were kRun apart can be combined.
  template <int kRun, int kHalf>
  TW_INLINE static Vector exchanged(Vector a, Vector b) {
    return S::template shuffle<Transpose<S>::template exchanged<kRun, kHalf>>(a, b);
  }

  // Lane i of the result is the sum of the lanes of vectors[i].
  template <int kRun = kLanes / 2>
  TW_INLINE static Vector sum_each(Vector (&vectors)[kLanes]) {
    TW_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const Vector a = vectors[i], b = vectors[i + kRun];
      vectors[i] = exchanged<kRun, 0>(a, b) + exchanged<kRun, 1>(a, b);
    }
    if constexpr (kRun > 1) return sum_each<kRun / 2>(vectors);
    return vectors[0];
  }

  // Every lane of the result is the largest lane of `x`.
  template <int kRun = kLanes / 2>
  TW_INLINE static Vector largest(Vector x) {
    x = P::larger(exchanged<kRun, 0>(x, x), exchanged<kRun, 1>(x, x));
    if constexpr (kRun > 1) return largest<kRun / 2>(x);
    return x;
  }

  // Starts each score with what is to be added to it. Returns false if every key is hidden.
  bool write_terms(Span block) {
    typename S::Mask is_seen{};
    for (int row = 0; row < task_.count; ++row) {
      const Row &given = task_.rows[row];
      const bool is_plain = !given.mask && !given.bias && given.begin <= block.begin &&
                            block.begin + kBlockKeys <= given.end;
      for (int64_t key = 0; key < block.size(); key += kLanes) {
        const Vector terms = is_plain ? Vector{} : P::terms_of(given, block.begin + key);
        is_seen |= terms != P::kHidden;
        S::store(scores_[row] + key, terms);
      }
    }
    return P::any(is_seen);
  }

  // Scores up to kLanes keys, of which the first is number `position` in its block.
  void score(Span span, int64_t position) {
    Block keys = P::in_place(task_.keys, span.begin);
    if (span.size() < kLanes || !is_in_vectors(task_.keys)) {
      T *const packed = scratch_ + layout_.keys;
      keys = P::pack(task_.keys, span, packed);
      for (int64_t i = span.size() * keys.stride; i < kLanes * keys.stride; ++i) packed[i] = 0;
    }
    for (int row = 0; row < task_.count; ++row) {
      prefetcher_.take_turn();
      const T *const query = scratch_ + row * layout_.key_size;
      Vector products[kLanes];
      TW_UNROLL
      for (Vector &product : products) product = Vector{};
      for (int64_t column = 0; column < task_.keys.columns; column += kLanes) {
        const Vector part = S::load(query + column);
        TW_UNROLL
        for (int key = 0; key < kLanes; ++key) {
          products[key] =
              S::fma(part, S::load(keys.data + key * keys.stride + column), products[key]);
        }
      }
      T *const at = scores_[row] + position;
      Vector scores = sum_each(products);
      if (task_.cap != 0) scores = P::capped(scores, task_.cap);
      S::store(at, P::with_terms(scores, S::load(at)));
    }
  }

  // Turns the scores into weights.
  void weigh(int64_t count) {
    for (int row = 0; row < task_.count; ++row) {
      prefetcher_.take_turn();
      T *const scores = scores_[row];
      Vector peak = peak_[row], total{};
      for (int64_t key = 0; key < count; key += kLanes) {
        peak = P::larger(peak, S::load(scores + key));
      }
      peak = largest(peak);
      const Vector reference = P::reference_for(peak);
      for (int64_t key = 0; key < count; key += kLanes) {
        const Vector weight = P::weight_of(S::load(scores + key) - reference);
        S::store(scores + key, weight);
        total += weight;
      }
      decay_[row] = P::weight_of(peak_[row] - reference);
      total_[row] = S::fma(total_[row], decay_[row], total);
      peak_[row] = peak;
    }
  }

  template <int kRows, int kVectors>
  [[gnu::noinline]] void mix_tile(int64_t first_row, int64_t column, Block values, int64_t count) {
    Vector sums[kRows][kVectors];
    P::for_each(sums, [](Vector &sum, int, int) TW_INLINE_LAMBDA { sum = Vector{}; });
    for (int64_t key = 0; key < count; key += kKeysPerTurn) {
      prefetcher_.take_turn();
      P::multiply(sums, scores_[first_row] + key, kBlockKeys, 1,
                  {values.data + key * values.stride + column, values.stride},
                  least(count - key, kKeysPerTurn));
    }
    P::for_each(sums, [&](Vector &sum, int row, int v) TW_INLINE_LAMBDA {
      T *const at = sums_of(first_row + row) + column + v * kLanes;
      S::store(at, S::fma(S::load(at), decay_[first_row + row], sum));
    });
  }

  void mix(Span block) {
    const Block values = is_in_vectors(task_.values)
                             ? P::in_place(task_.values, block.begin)
                             : P::pack(task_.values, block, scratch_ + layout_.values);
    const int64_t size = task_.values.columns;
    for (int64_t column = 0; column < size;) {
      const bool is_wide = size - column > (kMixedVectors - 1) * kLanes;
      for (int64_t row = 0, height; row < task_.count; row += height) {
        // A tile of one row can't hide the latency of a multiply-add.
        const int64_t left = task_.count - row;
        height = left == kMixedRows + 1 ? kMixedRows - 1 : least(left, kMixedRows);
        with_constant<kMixedRows>(height, [&]<int kRows>() {
          is_wide ? mix_tile<kRows, kMixedVectors>(row, column, values, block.size())
                  : mix_tile<kRows, 1>(row, column, values, block.size());
        });
      }
      column += is_wide ? kMixedVectors * kLanes : kLanes;
    }
  }

  void finish() const {
    for (int i = 0; i < task_.count; ++i) {
      Row &row = task_.rows[i];
      T total = 0;
      for (int lane = 0; lane < kLanes; ++lane) total += total_[i][lane];
      row.peak = peak_[i][0];
      row.total = total;
      const auto *const sums = reinterpret_cast<const std::byte *>(sums_of(i));
      for_each_vector<S>(task_.values.columns, [&](int64_t offset, int64_t count) {
        S::store(row.out + offset, S::load(sums + offset) / total, count);
      });
    }
  }

  alignas(Vector) T scores_[kTileRows][kBlockKeys];
  // A row's peak and decay are the same in all lanes, and its total is spread over them.
  Vector peak_[kTileRows], decay_[kTileRows], total_[kTileRows];
  const Task &task_;
  const Layout layout_;
  T *const scratch_;
  PacedPrefetcher prefetcher_;
};

}  // namespace
}  // namespace tw::attention
