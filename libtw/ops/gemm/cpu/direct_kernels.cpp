// This file is compiled once for each instruction set that is not an extension.
#include "ops/gemm/cpu/direct_kernels.h"

#include "backend/cpu/target.h"
#include "backend/cpu/transpose.h"
#include "ops/gemm/cpu/kernels/dot_kernel.h"
#include "ops/gemm/cpu/kernels/epilogue.h"

namespace tw::gemm {
namespace {

// The hardware prefetcher follows adjacent rows of up to this size unaided.
constexpr int64_t kShortRowBytes = 2 * kCacheLine;

// How far ahead longer rows are prefetched. A whole tile ahead would be too far, since rows with a
// stride of a power of two share their sets of the L1 cache, and would evict each other.
constexpr int64_t kBytesAhead = 4 * kCacheLine;
// A small matrix takes less time than a read from memory, so B is prefetched this far ahead.
constexpr int64_t kMatricesAhead = 4;

// Where one tile's operands start.
struct Corner {
  const std::byte *a, *b, *addend;
  std::byte *c;

  TW_INLINE Corner(const DirectCall &call, int64_t matrix)
      : a(call.a.data + matrix * call.a.matrix_stride),
        b(call.b.data + matrix * call.b.matrix_stride),
        addend(call.addend.data + matrix * call.addend.matrix_stride),
        c(call.c.data + matrix * call.c.matrix_stride) {}
};

// Loads the first `count` lanes, and zeros in the others. Without masks, Simd::load() would call
// memcpy(), which takes longer than a whole tile here.
template <class S, class Set = Target>
TW_INLINE typename S::Vector load_lanes(const std::byte *from, int64_t count) {
  using T = typename S::Scalar;
  if constexpr (requires { Set::load_first(from, 0); }) {
    return typename S::Vector(Set::load_first(from, count * int64_t{sizeof(T) / 4}));
  } else {
    typename S::Vector value{};
    TW_UNROLL
    for (int i = 0; i < S::kLanes; ++i) {
      if (i < count) value[i] = load_scalar<T>(from + i * sizeof(T));
    }
    return value;
  }
}

// These two take their vector by value. A lane that is read from an array of vectors would keep the
// whole array out of registers.
template <class Vector>
TW_INLINE auto first_lane(Vector vector) {
  return vector[0];
}
template <int kFirst, class S, class Vector>
TW_INLINE typename S::Vector lanes_from(Vector vector) {
  return []<int... kLane>(Vector all, std::integer_sequence<int, kLane...>) TW_INLINE_LAMBDA {
    return typename S::Vector{all[kFirst + kLane]...};
  }(vector, std::make_integer_sequence<int, S::kLanes>());
}

// Stores the first `count` lanes of each vector, which are fewer than kLanes. Each halving branches
// once for all the rows.
template <class T, int kLanes, int kRows>
TW_INLINE void store_lanes(std::byte *const (&rows)[kRows], int64_t at, int64_t count,
                           const typename VectorOf<T, kLanes>::type (&values)[kRows]) {
  constexpr int kHalf = kLanes / 2;
  if constexpr (kHalf == 1) {
    if (!(count & 1)) return;
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) *reinterpret_cast<T *>(rows[i] + at) = first_lane(values[i]);
  } else {
    using Half = Simd<Target, T, kHalf>;
    typename Half::Vector rest[kRows];
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) rest[i] = lanes_from<0, Half>(values[i]);
    if (count & kHalf) {
      TW_UNROLL
      for (int i = 0; i < kRows; ++i) Half::store(rows[i] + at, rest[i]);
      if (count == kHalf) return;
      TW_UNROLL
      for (int i = 0; i < kRows; ++i) rest[i] = lanes_from<kHalf, Half>(values[i]);
      at += Half::kBytes;
    }
    store_lanes<T, kHalf>(rows, at, count & (kHalf - 1), rest);
  }
}

// Points at kRows rows, of which only `count` exist. The others repeat the last row, so a short
// tile computes and stores that row several times, and needs no code of its own.
template <class Byte, int kRows>
TW_INLINE void point_at_rows(Byte *(&rows)[kRows], Byte *first, int64_t stride, int64_t count) {
  rows[0] = first;
  TW_UNROLL
  for (int i = 1; i < kRows; ++i) rows[i] = rows[i - 1] + (i < count ? stride : 0);
}

// Calls `run(end)` to multiply up to each `end` along K. Long rows of A advance a cache line at a
// time, and are prefetched meanwhile. Past their end, the prefetches go on in the next kRows rows.
template <class T, int kRows, class Run>
TW_INLINE void along_depth(const std::byte *const (&a)[kRows], int64_t row_stride, int64_t depth,
                           bool prefetches, const Run &run) {
  constexpr int64_t kSize = sizeof(T), kPerLine = kCacheLine / kSize;
  if (!prefetches) return run(depth);
  for (int64_t k = 0; k < depth; k += kPerLine) {
    run(k + kPerLine < depth ? k + kPerLine : depth);
    int64_t ahead = k * kSize + kBytesAhead;
    if (ahead >= depth * kSize) ahead += kRows * row_stride - depth * kSize;
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) prefetch<Cache::L1>(a[i], ahead);
  }
}

template <class T, int kRows, int kVectors, bool kIsLong>
TW_INLINE void multiply_row_tile(const DirectCall &call, const Corner &corner, int64_t row,
                                 int64_t count) {
  using S = Simd<Target, T>;
  typename S::Vector sums[kVectors][kRows];
  const auto for_each = [&](const auto &visit) TW_INLINE_LAMBDA {
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[v][i], i, v);
    }
  };
  for_each([](auto &sum, int, int) TW_INLINE_LAMBDA { sum = typename S::Vector{}; });
  const std::byte *a[kRows];
  point_at_rows(a, corner.a + row * call.a.row_stride, call.a.row_stride, count);
  int64_t k = 0, a_offset = 0;
  const std::byte *b = corner.b;
  const int64_t a_step = call.a.column_stride, b_step = call.b.row_stride;
  const int64_t b_ahead = kMatricesAhead * call.b.matrix_stride;
  along_depth<T>(a, call.a.row_stride, call.depth, kIsLong, [&](int64_t end) TW_INLINE_LAMBDA {
    do {
      typename S::Vector factors[kVectors];
      TW_UNROLL
      for (int v = 0; v < kVectors; ++v) factors[v] = S::load(b + v * S::kBytes);
      TW_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const typename S::Vector element = S::splat(load_scalar<T>(a[i] + a_offset));
        TW_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[v][i] = S::fma(element, factors[v], sums[v][i]);
        }
      }
      if (!kIsLong) prefetch(b, b_ahead);
      a_offset += a_step;
      b += b_step;
    } while (++k < end);
  });

  constexpr int kLast = kVectors - 1;
  const int64_t edge = call.columns - kLast * S::kLanes;
  if (call.addend.data) {
    const std::byte *addend[kRows];
    point_at_rows(addend, corner.addend + row * call.addend.row_stride, call.addend.row_stride,
                  count);
    for_each([&](auto &sum, int i, int v) TW_INLINE_LAMBDA {
      sum += v < kLast ? S::load(addend[i]) : load_lanes<S>(addend[i] + v * S::kBytes, edge);
    });
  }
  if (call.clamp) {
    const VectorClamp<S> clamp(*call.clamp);
    for_each([&](auto &sum, int, int) TW_INLINE_LAMBDA { sum = clamp(sum); });
  }
  std::byte *c[kRows];
  point_at_rows(c, corner.c + row * call.c.row_stride, call.c.row_stride, count);
  for_each([&](auto &sum, int i, int v) TW_INLINE_LAMBDA {
    if (v < kLast || edge == S::kLanes) S::store(c[i] + v * S::kBytes, sum);
  });
  if (edge < S::kLanes) store_lanes<T, S::kLanes>(c, kLast * S::kBytes, edge, sums[kLast]);
}

template <class T, int kVectors, bool kIsLong>
[[gnu::noinline]] void multiply_row_tiles(const DirectCall &__restrict call) {
  // Eight sums hide the latency of a multiply-add.
  constexpr int kTall = 8 * kVectors < Target::kRegisters ? 8 : 6, kShort = 4;
  for (int64_t matrix = 0; matrix < call.matrices; ++matrix) {
    const Corner corner(call, matrix);
    int64_t row = 0;
    for (; call.rows - row > 2 * kShort || call.rows - row == kTall; row += kTall) {
      multiply_row_tile<T, kTall, kVectors, kIsLong>(call, corner, row, kTall);
    }
    for (; row < call.rows; row += kShort) {
      multiply_row_tile<T, kShort, kVectors, false>(call, corner, row, call.rows - row);
    }
  }
}

template <class T>
void multiply_by_rows(const DirectCall &call) {
  static_assert(kSliverVectors == 2);
  constexpr int64_t kSize = sizeof(T);
  const bool is_long = call.a.column_stride == kSize && call.depth * kSize > kShortRowBytes;
  if (call.columns > Simd<Target, T>::kLanes) {
    return is_long ? multiply_row_tiles<T, 2, true>(call) : multiply_row_tiles<T, 2, false>(call);
  }
  return is_long ? multiply_row_tiles<T, 1, true>(call) : multiply_row_tiles<T, 1, false>(call);
}

// Lane i of the result is the sum of the lanes of vector i, added as sum_of_lanes() adds them.
template <class S, int kRun = S::kLanes / 2>
TW_INLINE typename S::Vector sums_of_lanes(typename S::Vector (&vectors)[S::kLanes]) {
  TW_UNROLL
  for (int i = 0; i < kRun; ++i) {
    const auto low = vectors[i], high = vectors[i + kRun];
    vectors[i] = S::template shuffle<Transpose<S>::template exchanged<kRun, 0>>(low, high) +
                 S::template shuffle<Transpose<S>::template exchanged<kRun, 1>>(low, high);
  }
  if constexpr (kRun > 1) return sums_of_lanes<S, kRun / 2>(vectors);
  return vectors[0];
}

// Computes one column of one row, or of as many rows as a vector has lanes.
template <class T, int kRows, bool kIsShort>
TW_INLINE void multiply_dot_column(const DirectCall &call, const Corner &corner, int64_t row,
                                   int64_t column) {
  using S = Simd<Target, T>;
  constexpr int64_t kSize = sizeof(T);
  const std::byte *a[kRows], *const b = corner.b + column * call.b.column_stride;
  point_at_rows(a, corner.a + row * call.a.row_stride, call.a.row_stride, kRows);
  typename S::Vector sums[kRows];
  TW_UNROLL
  for (int i = 0; i < kRows; ++i) sums[i] = typename S::Vector{};
  int64_t k = 0;
  const auto step = [&](const auto &load) TW_INLINE_LAMBDA {
    const typename S::Vector factors = load(b + k * kSize);
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i] = S::fma(load(a[i] + k * kSize), factors, sums[i]);
  };
  if constexpr (!kIsShort) {
    const bool prefetches = kRows > 1 && column == 0 && call.depth * kSize > kShortRowBytes;
    along_depth<T>(a, call.a.row_stride, call.depth, prefetches, [&](int64_t end) TW_INLINE_LAMBDA {
      for (; k + S::kLanes <= end; k += S::kLanes) {
        step([](const std::byte *from) TW_INLINE_LAMBDA { return S::load(from); });
      }
    });
  }
  if (const int64_t left = call.depth - k; kIsShort || left > 0) {
    step([&](const std::byte *from) TW_INLINE_LAMBDA { return load_lanes<S>(from, left); });
  }

  typename S::Vector results{};
  if constexpr (kRows > 1) {
    results = sums_of_lanes<S>(sums);
  } else {
    results[0] = sum_of_lanes<T, S::kLanes>(sums[0]);
  }
  if (call.addend.data) {
    const std::byte *const first = corner.addend + row * call.addend.row_stride + column * kSize;
    typename S::Vector addends{};
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) addends[i] = load_scalar<T>(first + i * call.addend.row_stride);
    results += addends;
  }
  if (call.clamp) results = VectorClamp<S>(*call.clamp)(results);
  const int64_t stride = call.c.row_stride;
  std::byte *c = corner.c + row * stride + column * kSize;
  if (kRows > 1 && stride == kSize) return S::store(c, results);
  TW_UNROLL
  for (int i = 0; i < kRows; ++i) *reinterpret_cast<T *>(c + i * stride) = results[i];
}

// With kIsShort, B is one column that fits in a vector, and the loops over it fall away.
template <class T, bool kIsShort>
[[gnu::noinline]] void multiply_dot_columns(const DirectCall &__restrict call) {
  constexpr int kLanes = Simd<Target, T>::kLanes;
  const int64_t columns = kIsShort ? 1 : call.columns;
  for (int64_t matrix = 0; matrix < call.matrices; ++matrix) {
    const Corner corner(call, matrix);
    int64_t row = 0;
    for (; row + kLanes <= call.rows; row += kLanes) {
      for (int64_t j = 0; j < columns; ++j)
        multiply_dot_column<T, kLanes, kIsShort>(call, corner, row, j);
    }
    for (; row < call.rows; ++row) {
      for (int64_t j = 0; j < columns; ++j)
        multiply_dot_column<T, 1, kIsShort>(call, corner, row, j);
    }
  }
}

template <class T>
void multiply_by_dots(const DirectCall &call) {
  const bool is_short = call.columns == 1 && call.depth <= Simd<Target, T>::kLanes;
  return is_short ? multiply_dot_columns<T, true>(call) : multiply_dot_columns<T, false>(call);
}

template <class T>
constexpr DirectKernel kKernel = {Simd<Target, T>::kLanes, multiply_by_rows<T>,
                                  multiply_by_dots<T>};
constexpr DirectKernels kKernels = {kKernel<float>, kKernel<double>};

}  // namespace

template <size_t>
const DirectKernels &DirectKernels::get() {
  return kKernels;
}
template const DirectKernels &DirectKernels::get<kTargetIndex>();

}  // namespace tw::gemm
