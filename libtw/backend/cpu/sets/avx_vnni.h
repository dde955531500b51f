// AVX2 with dot products of int8.
#pragma once

#include "backend/cpu/sets/avx2.h"

namespace tw {
namespace {

struct AvxVnni : Avx2 {
  static constexpr bool kDotWantsUnsigned = true;

  // With the intrinsic, GCC 12 copies each sum to another register and back.
  TW_INLINE static Words dot_int8(Words a, Words b, Words sum) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(b), "x"(a));
    return sum;
  }
};

}  // namespace
}  // namespace tw
