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
  // The same, with word kWord of `a` in every lane.
  template <int kWord>
  TW_INLINE static Words dot_int8_by_word(Words a, Words b, Words sum) {
    return Words(vdotq_laneq_s32(int32x4_t(sum), int8x16_t(b), int8x16_t(a), kWord));
  }
};

}  // namespace
}  // namespace tw
