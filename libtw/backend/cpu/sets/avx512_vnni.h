// AVX-512 with dot products of int8.
#pragma once

#include "backend/cpu/sets/avx512.h"

namespace tw {
namespace {

struct Avx512Vnni : Avx512 {
  static constexpr bool kDotWantsUnsigned = true;

  // With the intrinsic, GCC 12 copies each sum to another register and back.
  TW_INLINE static Words dot_int8(Words a, Words b, Words sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
    return sum;
  }
};

}  // namespace
}  // namespace tw
