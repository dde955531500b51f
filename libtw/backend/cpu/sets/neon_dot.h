// NEON with dot products of int8.
#pragma once

#include "backend/cpu/sets/neon.h"

namespace tw {
namespace {

struct NeonDot : Neon {
  static constexpr bool kDotWantsUnsigned = false;

  TW_INLINE static Words dot_int8(Words a, Words b, Words sum) {
    return Words(vdotq_s32(int32x4_t(sum), int8x16_t(a), int8x16_t(b)));
  }
};

}  // namespace
}  // namespace tw
