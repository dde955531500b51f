// The rule for a weight that has codes when a layer or a model is asked to quantize it.
#pragma once

#include "core/quantized.h"

namespace tw::gemm {

// Whether the codes already are as small and as fast as integers of `bits` bits, so that rounding
// them again would only add error.
inline bool satisfies(const Coding &coding, int bits) {
  return coding.bits <= 4 || (coding.bits <= bits && coding.levels.empty());
}

}  // namespace tw::gemm
