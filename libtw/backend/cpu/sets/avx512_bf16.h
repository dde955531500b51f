// AVX-512 with dot products of int8 and of bfloat16.
#pragma once

#include "backend/cpu/sets/avx512_vnni.h"

namespace tw {
namespace {

struct Avx512Bf16 : Avx512Vnni {
  // This uses assembly, because Clang 16 crashes on the intrinsic when sanitizers are on.
  TW_INLINE static __m512 dot_bfloat16(Words a, Words b, __m512 sum) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

}  // namespace
}  // namespace tw
