// Fills in a Format from its codes and from the arithmetic that multiplies them.
#pragma once

#include "backend/cpu/target.h"
#include "ops/gemm/cpu/quantized/kernels/numbers.h"
#include "ops/gemm/cpu/quantized/kernels/staging.h"
#include "ops/gemm/cpu/quantized/kernels/tile.h"
#include "ops/gemm/weights/quantized/whole.h"

namespace tw::gemm::quantized {
namespace {

// The words of one column in a unit.
template <class Codes>
struct Column {
  using Word = typename Codes::Word;
  static constexpr int64_t kWords = kUnitDepth * Codes::kBits / 8 / sizeof(Word);
  static constexpr int64_t kStride = Codes::kUnitBytes / kWords;
  static constexpr int64_t kCodeBytes = kUnitDepth * ((Codes::kBits + 7) / 8);

  static void pack(const uint8_t *codes, int64_t units, int64_t column, std::byte *panel) {
    for (panel += column * sizeof(Word); units > 0; --units, codes += kCodeBytes) {
      Word words[kWords];
      Codes::pack(codes, words);
      for (const Word &word : words) {
        __builtin_memcpy(panel, &word, sizeof word);
        panel += kStride;
      }
    }
  }

  static void unpack(const std::byte *panel, int64_t units, int64_t column, uint8_t *codes) {
    for (panel += column * sizeof(Word); units > 0; --units, codes += kCodeBytes) {
      Word words[kWords];
      for (Word &word : words) {
        word = load_scalar<Word>(panel);
        panel += kStride;
      }
      Codes::unpack(words, codes);
    }
  }
};

template <class Codes, class A>
void expand(const std::byte *codes, int64_t units, const Decoder &decoder, std::byte *expanded) {
  using Set = typename A::Set;
  const Codes loader(decoder);
  for (; units > 0; --units, codes += Codes::kUnitBytes) {
    unrolled<A::kSteps>([&]<int kStep>() TW_INLINE_LAMBDA {
      TW_UNROLL
      for (int v = 0; v < Set::kTileVectors; ++v, expanded += Set::kBytes) {
        Simd<Set, uint32_t>::store(expanded, loader.template load<kStep>(codes, v));
      }
    });
  }
}

// The first extension of each base adds the dot instructions for bytes, and compiles the integer
// formats again. Later extensions add nothing that these kernels use.
template <class A>
constexpr bool kIsCompiledHere =
    !kTargetIsExtension || (A::kIsInteger && base_index(kTargetIndex) == kTargetIndex + 1);

template <class Codes, class A>
constexpr Format describe() {
  Format format;
  if constexpr (kIsCompiledHere<A>) {
    using Set = typename A::Set;
    using Expanded = WholeCodes<Set, std::conditional_t<A::kIsInteger, uint8_t, float>>;
    format = {.bits = Codes::kBits,
              .panel_columns = kPanelColumns<Set>,
              .strip_rows = A::kStripRows,
              .record_bytes = A::kRecordBytes,
              .code_bias = A::kHasSignedCodes && Codes::kFillsBytes ? 128 : 0,
              .pack = Column<Codes>::pack,
              .unpack = Column<Codes>::unpack,
              .stage_row = stage_row<A>,
              .decode_numbers = NumberDecoder<Set>::decode,
              .multiply_row = TileKernel<Codes, A, 1, true>::multiply,
              .multiply_strip = multiply_strip<Expanded, A>};
    if constexpr (!std::is_same_v<Codes, Expanded>) format.expand = expand<Codes, A>;
  }
  return format;
}

}  // namespace
}  // namespace tw::gemm::quantized
