// The instruction set that this source file is being compiled for.
//
// The build compiles each file of `vector_sources` in libtw/meson.build once for every instruction
// set, and each of `base_vector_sources` once for every set that is not an extension. `Target` is
// then that set's struct from sets/, which has
//   kBytes, kRegisters       the size and the number of its vector registers;
//   kTileRows, kTileVectors  the tile of a product's sums that fits in registers beside a row of B;
//   fma(a, b, c)             a * b + c, for vectors of float and of double;
//   sqrt(x)                  the square roots of a vector of float or of double;
//   accumulate(a, b, c)      optional: the same, with the result in the register of c;
//   widen_float16(from), widen_uint16(from), widen_int8(from)
//                            loads of half a vector's bytes, as float, uint32_t and int16_t;
//   dot_int16(a, b, sum)     adds the products of each pair of int16_t to a lane of uint32_t;
//   load_first(from, count), store_first(to, value, count)
//                            optional: a masked load and store of `count` words of 32 bits.
// These are optional too, and speed up the kernels for quantized weights:
//   kFusesFma                is present if fma() rounds only once;
//   widen_int8_to_words(from)  loads a quarter of a vector's bytes, as int32_t;
//   multiply_pairs(a, b), accumulate_pairs(a, b, sum)
//                            multiply signed bytes by unsigned ones, and add pairs in 16 bits;
//   look_up_bytes(table, codes), look_up_words(table, codes)
//                            pick from 16 bytes or floats by each byte, or by each word's low bits.
// An extension derives from its base, and adds instructions such as dot_int8() or dot_bfloat16().
#pragma once

#include "backend/cpu/instruction_sets.h"
#include TW_TARGET_HEADER

namespace tw {
namespace {

using Target = TW_TARGET_STRUCT;

constexpr size_t kTargetIndex = [] {
  size_t index = 0;
  while (kInstructionSets[index].name != std::string_view(TW_TARGET_NAME)) ++index;
  return index;
}();

constexpr bool kTargetIsExtension = kInstructionSets[kTargetIndex].is_extension;

}  // namespace
}  // namespace tw
