// Which packed format holds a Coding exactly, and where its codes and numbers are in memory.
#pragma once

#include <array>

#include "core/quantized.h"
#include "ops/gemm/weights/quantized/format.h"

namespace tw::gemm::quantized {

// What a weight holds that its Coding doesn't reveal, and that the smallest layout can't store.
enum Surprise : unsigned {
  kWideScales = 1,   // a scale that float16 can't hold, even after a power of two for each row
  kWideOffsets = 2,  // the same for an offset
  kOddCodes = 4,     // a code that the format can't decode, such as an 8-bit float's NaN
};

// The panels follow each other in memory, and so do the chunks of a panel. A product therefore
// reads the weight as one stream.
struct Layout {
  Layout(const Coding &coding, const InstructionSet &set, unsigned surprises);

  int64_t segments() const { return ceil_div(depth, segment_depth); }
  // There is a chunk even if K is 0, since the first chunk initialises the sums.
  int64_t chunks() const { return std::max<int64_t>(ceil_div(depth, kChunkDepth), 1); }

  // The offsets are from the start of the panel.
  struct Chunk {
    int64_t first_segment, segments, units;
    int64_t numbers, factors, codes, end;
  };
  Chunk chunk(int64_t index) const;

  int64_t block_bytes() const {
    return (numbers.scale_size + numbers.offset_size + numbers.zero_size) * format->panel_columns;
  }
  int64_t sub_block_bytes() const { return numbers.factor_count * format->panel_columns; }

  FormatName name = FormatName::Float32;
  const Format *format = nullptr;
  Numbers numbers;
  Decoder decoder;
  int64_t depth, segment_depth = kSegmentDepth;
  int origin = 0;  // as in RowStaging
  float unit = 1;

  // The code that is stored for each of the Coding's codes, or kNoCode.
  static constexpr uint16_t kNoCode = 256;
  std::array<uint16_t, 256> stored_codes{};
  std::array<float, 256> levels{};  // of each stored code

 private:
  void choose_format(const Coding &coding, const InstructionSet &set);
  bool try_integers(const Coding &coding, const InstructionSet &set);
  bool try_float8(const Coding &coding);
  void place_numbers(const Coding &coding, unsigned surprises);
};

}  // namespace tw::gemm::quantized
