// Weight formats: the forms in which a product on the CPU can hold B. Each format is one file of
// this folder, and one row of table.cpp.
#pragma once

#include <span>

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm {

// Where along K the scales of a format apply.
enum class Scales {
  None,
  WholeDepth,  // each column of B has one scale, by which the epilogue multiplies its sums
};

// A format, as it is compiled for one instruction set. A kernel that the set lacks is empty.
struct WeightFormat {
  tw_dtype dtype;  // of the stored elements
  Scales scales = Scales::None;
  // For a format with scales: turns the weights of one output into elements of `dtype`, and returns
  // their scale, which is NaN if a weight isn't finite.
  float (*quantize)(const float *weights, int64_t depth, std::byte *codes) = nullptr;
  int64_t max_depth = INT64_MAX;  // beyond this K, a sum might overflow

  // Multiplies elements of A by rows of B. Its `pack` defines the layout of the panels.
  Kernel panels{};
  // A faster kernel on the same panels, for an A that is already in its `a_dtype`.
  Kernel narrow_panels{};
  // Multiplies rows of A by columns of B, in place. A format that only layers use needs none.
  Kernel dots{};
};

// The formats in the same order for every set. table.cpp defines it.
struct FormatTable {
  template <size_t kSet>
  static const std::span<const WeightFormat> &get();
};

// The kernels for one product, from an instruction set or its base.
struct FormatKernels {
  const WeightFormat &format;
  const Kernel &panels, &dots;
};

// Throws if no format stores `dtype`, with scales or without as `is_scaled` says.
FormatKernels find_kernels(const InstructionSet &set, tw_dtype dtype, bool is_scaled,
                           tw_dtype a_dtype);

}  // namespace tw::gemm
