// What the codes of every packed format have in common.
//
// A unit is a few rows of words, with one word for each column of the panel. A kernel goes
// through a unit in steps, each of which multiplies four bytes or one float in each lane. A format
// is a struct that derives from Codes, and has these members:
// - load<kStep>(unit, vector): the bytes or the floats of one step, for one vector of columns;
// - pack(codes, words), unpack(words, codes): convert between a column's 16 codes and its words.
#pragma once

#include "backend/cpu/vector.h"
#include "ops/gemm/weights/quantized/format.h"

namespace tw::gemm::quantized {
namespace {

template <class Set>
constexpr int64_t kPanelColumns = Set::kTileVectors * Simd<Set, float>::kLanes;

template <class Set, int kCodeBits>
struct Codes {
  using Words = typename Simd<Set, uint32_t>::Vector;
  using Word = uint32_t;
  static constexpr int kBits = kCodeBits;
  static constexpr int64_t kRowBytes = Set::kTileVectors * Set::kBytes;
  static constexpr int64_t kUnitBytes = kPanelColumns<Set> * kUnitDepth * kBits / 8;
  static constexpr bool kFillsBytes = false;  // whether load() can give a byte above 127

  TW_INLINE explicit Codes(const Decoder &) {}

  TW_INLINE static Words words(const std::byte *unit, int row, int vector) {
    return Simd<Set, uint32_t>::load(unit + row * kRowBytes + vector * Set::kBytes);
  }
};

}  // namespace
}  // namespace tw::gemm::quantized
