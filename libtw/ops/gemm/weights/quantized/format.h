// Packed formats: the forms in which a product on the CPU holds the codes of a quantized weight.
// Each format is one file of this folder, and one row of table.cpp.
//
// The weight's rows are B's columns, and are grouped into panels. A kernel keeps one column in each
// lane of its vectors, and broadcasts the elements of A. Along K, a panel is cut as follows.
// - A unit is 16 codes of each column, and is what a format packs together.
// - A segment is one or two units. The weight and A each have one scale for a whole segment.
// - A chunk is up to 512 codes of each column, and is what one call of a kernel covers.
#pragma once

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm::quantized {

inline constexpr int64_t kUnitDepth = 16, kSegmentDepth = 32, kChunkDepth = 512;
inline constexpr int64_t kMostSegments = kChunkDepth / kUnitDepth;
// One row is multiplied by up to this many distant panels at once. A core reads main memory much
// faster in several streams than in one.
inline constexpr int64_t kMostStreams = 4;

// The sums of up to kGroupColumns columns are kept until the epilogue. Their rows are an odd number
// of cache lines apart, which spreads them over the cache's sets.
inline constexpr int64_t kGroupColumns = 256, kSumsStride = kGroupColumns + 16;

// The room for a chunk's decoded numbers, in floats. The extra cache lines keep the numbers of
// different streams in different sets of the cache.
[[gnu::always_inline]] constexpr int64_t decoded_count(int64_t panel_columns) {
  return 2 * kMostSegments * panel_columns + 5 * 16;
}

// How the scales and the other numbers of a chunk are stored, in front of its codes. Each block has
// its scales, its offsets and its zeros, and then each sub-block has its two factors. Each of these
// is an array over the panel's columns.
struct Numbers {
  int block_shift = 0, sub_block_shift = 0;  // the base-2 logarithms of their lengths in segments
  int scale_size = 2, offset_size = 0;       // 2 for float16, 4 for float32, or 0 if absent
  int zero_size = 0;                         // a zero is stored less 128, as an int8_t
  int factor_count = 0;                      // of int8_t, for each sub-block and column
  // The kernels multiply by `level - origin`. The rest of a value, (origin - zero) * scale +
  // offset, is multiplied by the sum of A's segment. `bias` is the origin less the zero that the
  // blocks share, or less 128 if each block has its own.
  float bias = 0;
  bool has_rest = false;
};

// What a format needs to turn its codes into levels.
struct Decoder {
  // A table of 16 values, repeated to fill a vector. Plane i has byte i of each value.
  alignas(kCacheLine) uint8_t planes[4][kCacheLine] = {};
  float floats[16] = {};  // the same table, if its values are floats
  int exponent_bits = 0;  // of an 8-bit float
};

// A row of A is staged as one record for each segment. Its elements follow this header.
struct RecordHeader {
  uint32_t start;  // what the integer sum starts from, which subtracts the origin's products
  float step;      // the value of a product of 1
  float bias;      // see to_float() in kernels/arithmetic.h
  float sum;       // of the segment's elements, after rounding
};

// The arguments for staging one row of A.
struct RowStaging {
  const float *row;  // padded with zeros to whole segments
  int64_t segments, segment_depth;
  int origin;  // as a code
  float unit;  // the difference between the levels of consecutive codes
  std::byte *records;
  int64_t record_stride;
};

// One call of a micro-kernel: a strip of A's rows, times one chunk of one panel.
struct Tile {
  int64_t rows, segments, units_per_segment;
  const std::byte *records;  // those of all the rows for one segment, then for the next
  const std::byte *codes;
  const Decoder *decoder;
  const float *numbers;  // from Format::decode_numbers
  bool has_rest;
  float *sums;    // in rows of kSumsStride
  bool is_first;  // if not, the products are added to the sums
  // The powers of two by which the last chunk multiplies the sums. They are null for other chunks.
  const float *row_factors, *column_factors;
  // For Format::multiply_strip: each segment prefetches the next `fetch_bytes` from this address,
  // which needn't exist. For Format::multiply_row: the chunk's stored numbers, and their size.
  uintptr_t fetch_start;
  int64_t fetch_bytes;
  // For Format::multiply_row: how many panels it covers, and how many columns and bytes each is
  // from the next. Their numbers are decoded_count() apart.
  int64_t streams, stream_columns, stream_bytes;
};

enum class FormatName { Int4, Int6, Int8, SmallTable, Table, Float4, Float8, Float32 };

// A format, as it is compiled for one instruction set.
struct Format {
  int bits = 0;  // of a code
  int64_t panel_columns = 0, strip_rows = 0, record_bytes = 0;
  int code_bias = 0;  // is subtracted from each code or entry of the table, to make it signed

  // These two move the codes of one column, which are bytes unless they are of 32 bits.
  void (*pack)(const uint8_t *codes, int64_t units, int64_t column, std::byte *panel) = nullptr;
  void (*unpack)(const std::byte *panel, int64_t units, int64_t column, uint8_t *codes) = nullptr;

  // Divides a row by a power of two, so that nothing overflows later, and writes its records.
  // Returns that power, or NaN if the row isn't finite.
  float (*stage_row)(const RowStaging &staging) = nullptr;
  // Writes two arrays over the panel's columns for each segment: the scales, and the rests.
  void (*decode_numbers)(const Numbers &numbers, const std::byte *stored, int64_t segments,
                         float *decoded) = nullptr;

  // Multiplies one row by packed codes.
  void (*multiply_row)(const Tile &tile) = nullptr;
  // For several rows, a chunk is first expanded to a byte or a float for each code. It is null if
  // the codes are packed in that form.
  void (*expand)(const std::byte *codes, int64_t units, const Decoder &decoder,
                 std::byte *expanded) = nullptr;
  void (*multiply_strip)(const Tile &tile) = nullptr;

  int64_t unit_bytes() const { return panel_columns * kUnitDepth * bits / 8; }
};

// The formats in the order of FormatName. A row is empty if the next instruction set supplies it.
// table.cpp defines this function.
struct FormatTable {
  template <size_t kSet>
  static const Format *const &get();
};

}  // namespace tw::gemm::quantized
