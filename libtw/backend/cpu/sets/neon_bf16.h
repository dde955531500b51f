// NEON with dot products of int8 and of bfloat16.
#pragma once

#include "backend/cpu/sets/neon_dot.h"

namespace tw {
namespace {

struct NeonBf16 : NeonDot {
  TW_INLINE static float32x4_t dot_bfloat16(Words a, Words b, float32x4_t sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_u32(uint32x4_t(a)),
                       vreinterpretq_bf16_u32(uint32x4_t(b)));
  }
};

}  // namespace
}  // namespace tw
