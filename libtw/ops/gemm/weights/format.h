// Weight formats: the forms in which a product on the CPU can hold B. Each format is one file of
// this folder, and one row of table.cpp. Quantized weights have formats of their own, in
// quantized/.
#pragma once

#include <span>

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm {

// A format, as it is compiled for one instruction set. A kernel that the set lacks is empty.
struct WeightFormat {
  tw_dtype dtype;  // of the stored elements

  // Multiplies elements of A by rows of B. Its `pack` defines the layout of the panels.
  Kernel panels{};
  // A faster kernel on the same panels, for an A that is already in its `a_dtype`.
  Kernel narrow_panels{};
  // Multiplies rows of A by columns of B, in place.
  Kernel dots{};
};

// The formats in the same order for every set. table.cpp defines it.
struct FormatTable {
  template <size_t kSet>
  static const std::span<const WeightFormat> &get();
};

// The kernels for one product, from an instruction set or its base.
struct FormatKernels {
  const Kernel &panels, &dots;
};

FormatKernels find_kernels(const InstructionSet &set, tw_dtype dtype, tw_dtype a_dtype);

}  // namespace tw::gemm
