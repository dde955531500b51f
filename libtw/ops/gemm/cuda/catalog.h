// The GPU kernels that the build has embedded. generate.py writes the table, from the catalog in
// tw.kernels.
#pragma once

#include <span>
#include <string_view>

#include "tw.h"

namespace tw::cuda {

enum class Family {
  Tensor,   // a product on tensor cores, which for float32 is in TF32
  Plain,    // a product on the plain cores
  Rows,     // a product of a few rows
  Combine,  // sums the parts of a product whose K was split, and applies the epilogue
  Copy,     // copies, converts and scales
  Indices,  // checks indices, and narrows them
};

inline bool is_product(Family family) {
  return family == Family::Tensor || family == Family::Plain || family == Family::Rows;
}

struct Tile {
  int m, n, k;
};

// For each operand, whether K is its contiguous dimension.
struct Layout {
  bool a_along_k, b_along_k;

  friend auto operator<=>(const Layout &, const Layout &) = default;
};

struct KernelInfo {
  const char *name;
  Family family;
  tw_dtype a, b, c, sums;  // TW_DTYPE_UNKNOWN where the family has none
  Tile tile;
  Layout layout;  // that a tensor kernel, or one for rows, is fast for
  int threads, shared_bytes;
  const unsigned char *image;
};

// Empty in a CPU-only build.
extern const std::span<const KernelInfo> kShippedKernels;

// The copy kernels' number for each dtype that they know.
struct DTypeCode {
  tw_dtype dtype;
  int32_t code;
};
extern const std::span<const DTypeCode> kDTypeCodes;

}  // namespace tw::cuda
