// What the blocking driver needs from a micro-kernel. All strides are in bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tw.h"

namespace tw::gemm {

inline constexpr int kMaxStripRows = 32;
inline constexpr int kMaxTileVectors = 8;  // the widest tile, which strips of very few rows use
inline constexpr int kCacheLine = 64;

// The start of each row that is to be prefetched.
struct RowsAhead {
  const std::byte *rows[kMaxStripRows];
  int64_t bytes;  // how much of each row to prefetch, or 0
};

// The bounds of a product's results. A NaN passes through.
struct Clamp {
  double low, high;
};

// One call of a micro-kernel: out = clamp(A @ B + partial + bias), for a few rows of A. `out`,
// `partial` and `bias` are in the dtype of the sums, and are written or read in whole vectors.
struct Strip {
  int64_t rows, columns, depth;
  const std::byte *a[kMaxStripRows];
  // B consists of panels of Kernel::panel_columns. For a dot kernel, each column is a panel.
  const std::byte *b;
  int64_t b_row_stride, b_panel_stride;
  // Whether B is a few long rows in place, which are read fastest two cache lines at a time.
  bool b_is_streamed;
  std::byte *out;
  const std::byte *partial, *bias;  // or null
  int64_t out_stride, partial_stride, bias_stride;
  const Clamp *clamp;  // null unless Kernel::clamps
  // What to prefetch during the call. That memory is never read, and so needn't exist.
  int64_t next_b_offset;     // from each panel to its part of the next block of B
  int64_t next_b_step;       // bytes to prefetch for each row of the panel, or 0
  RowsAhead next_a, next_c;  // as many rows as the strip has
};

// The arguments of a strip's epilogue: C = clamp(activation(alpha * sums + beta * C + bias +
// residual)). If `adds` is set, beta is 0 and the result is added to C instead.
struct Epilogue {
  int64_t rows, columns;
  std::byte *sums;  // may be overwritten; each row has room for whole vectors
  int64_t sums_stride;
  std::byte *c[kMaxStripRows];  // written in order, so the rows needn't be distinct
  const std::byte *bias[kMaxStripRows], *residual[kMaxStripRows];  // or null
  double alpha, beta;                                              // C is not read if beta is 0
  tw_activation activation;
  const Clamp *clamp;  // or null
  bool adds;
  const uint32_t *corrections;  // for each row, if Kernel::stage made them
};

struct Kernel {
  // The dtypes of A as `multiply` reads it, and of the sums.
  tw_dtype a_dtype = TW_DTYPE_UNKNOWN, sum_dtype = TW_DTYPE_UNKNOWN;
  // `a_group` is how many consecutive elements along K make one broadcast of A. `b_group` is how
  // many consecutive elements along K are adjacent in a panel of B.
  int64_t a_group = 1, b_group = 1;
  int64_t strip_rows = 0, panel_columns = 0;
  int64_t lanes = 1;  // columns that are always computed together, even past the last column
  // Whether the rows of A must be evenly spaced, and padded with zeros to whole cache lines.
  bool needs_padded_a = false;
  // Whether `multiply` prefetches the next block of B, which then needs room in the cache.
  bool prefetches_b = false;
  bool clamps = false;  // whether `multiply` can apply Strip::clamp

  void (*multiply)(const Strip &strip) = nullptr;
  void (*finish)(const Epilogue &epilogue) = nullptr;
  // Applies an activation in place, to `count` vectors of `lanes` sums. It may be null.
  void (*activate)(tw_activation activation, std::byte *sums, int64_t count) = nullptr;
  // Copies a matrix of any strides into one panel, padding it with zeros to whole groups and lanes.
  void (*pack)(const std::byte *source, int64_t row_stride, int64_t column_stride, int64_t rows,
               int64_t columns, std::byte *panel) = nullptr;

  // Rewrites a row of A as `multiply` reads it, and returns what must be added to each of its sums,
  // modulo 2^32. It is null if a plain conversion to `a_dtype` will do.
  uint32_t (*stage)(const std::byte *row, int64_t depth, std::byte *staged) = nullptr;

  explicit operator bool() const { return multiply != nullptr; }
};

// A dot kernel needs a K of at least this.
inline constexpr int64_t kMinDotDepth = 32;

// The values are those of __builtin_prefetch().
enum class Cache { L2 = 2, L1 = 3 };

// The address is computed as an integer, since it may lie outside any object.
template <Cache kCache = Cache::L2>
[[gnu::always_inline]] inline void prefetch(const void *base, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(offset);
  __builtin_prefetch(reinterpret_cast<const void *>(address), 0, static_cast<int>(kCache));
}

}  // namespace tw::gemm
