#include "ops/gemm/cpu/quantized/layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/minifloat.h"

namespace tw::gemm::quantized {
namespace {

const Format *find_format(const InstructionSet &set, FormatName name) {
  const Format *const format = compiled_for<FormatTable>(set) + static_cast<int>(name);
  return format->bits ? format : find_format(*(&set + 1), name);
}

float level_of(const Coding &coding, int code) {
  return coding.levels.empty() ? static_cast<float>(code) : coding.levels[code];
}

// A block is stored as several if its length doesn't divide a chunk's.
int64_t stored_length(const Coding &coding, int64_t block) {
  return block >= coding.columns ? kChunkDepth : std::gcd(block, kChunkDepth);
}

// The number of codes that share a scale.
int64_t shortest_run(const Coding &coding) {
  return stored_length(coding, coding.sub_block ? coding.sub_block : coding.block);
}

// The largest power of two, from 1 to 1/256, of which all the levels are multiples. Returns 0 if
// there is none.
float common_unit(const Coding &coding) {
  for (float unit = 1; unit >= 0x1p-8f; unit /= 2) {
    const auto is_multiple = [&](float level) { return std::fmod(level, unit) == 0; };
    if (std::ranges::all_of(coding.levels, is_multiple)) return unit;
  }
  return 0;
}

}  // namespace

Layout::Layout(const Coding &coding, const InstructionSet &set, unsigned surprises)
    : depth(coding.columns) {
  if (shortest_run(coding) >= kUnitDepth && !(surprises & kOddCodes)) choose_format(coding, set);
  format = find_format(set, name);
  if (name == FormatName::Float32) {
    // The values themselves are stored, with one scale of 1 for each chunk.
    numbers.block_shift = std::countr_zero(uint64_t{kChunkDepth / kSegmentDepth});
    return;
  }
  place_numbers(coding, surprises);
  for (int code = 0; code < 1 << coding.bits; ++code) {
    if (stored_codes[code] != kNoCode) levels[stored_codes[code]] = level_of(coding, code);
  }
}

void Layout::choose_format(const Coding &coding, const InstructionSet &set) {
  std::iota(stored_codes.begin(), stored_codes.end(), 0);
  if (try_integers(coding, set) || coding.zero || coding.has_zeros || coding.has_offsets) return;
  const auto is_moderate = [](float level) { return std::abs(level) <= 0x1p32f; };
  if (coding.bits <= 4 && std::ranges::all_of(coding.levels, is_moderate)) {
    name = FormatName::Float4;
    std::ranges::copy(coding.levels, decoder.floats);
    for (int i = 0; i < 4 * kCacheLine; ++i) {
      const auto bits = std::bit_cast<uint32_t>(decoder.floats[i / 4 % 16]);
      decoder.planes[i % 4][i / 4] = static_cast<uint8_t>(bits >> i % 4 * 8);
    }
  } else if (coding.bits == 8 && try_float8(coding)) {
    name = FormatName::Float8;
  }
}

// The integer kernels take a level as `lowest + unit * byte`.
bool Layout::try_integers(const Coding &coding, const InstructionSet &set) {
  const float spacing = common_unit(coding);
  if (spacing == 0) return false;
  const int count = 1 << coding.bits;
  const auto [lowest, highest] = coding.levels.empty()
                                     ? std::ranges::minmax({0.0f, static_cast<float>(count - 1)})
                                     : std::ranges::minmax(coding.levels);
  if (highest - lowest > 255 * spacing) return false;
  const auto byte_of = [&, base = lowest](float level) { return (level - base) / spacing; };
  const auto top = static_cast<int>(byte_of(highest));

  // If the origin is the zero of every block, there is no rest to multiply.
  const float zero = coding.zero;
  numbers.has_rest = coding.has_zeros || coding.has_offsets || zero < lowest || zero > highest;
  origin = numbers.has_rest ? (top + 1) / 2 : static_cast<int>(byte_of(zero));
  unit = spacing;
  numbers.bias = lowest + static_cast<float>(origin) * unit - (coding.has_zeros ? 128 : zero);

  // The limits on the distance from the origin are those of CenteredPairs.
  const int reach = std::max(origin, top - origin);
  const bool has_table = top >= 16 && coding.bits <= 4;
  if (has_table) {
    name = reach <= 16 ? FormatName::SmallTable : FormatName::Table;
  } else if (top < 64 && reach <= 32) {
    name = top < 16 ? FormatName::Int4 : FormatName::Int6;
    if (reach > 16) segment_depth = kUnitDepth;
  } else {
    name = FormatName::Int8;
  }

  const int code_bias = find_format(set, name)->code_bias;
  origin -= code_bias;
  const auto stored_byte = [&](int code) {
    return static_cast<uint8_t>(static_cast<int>(byte_of(level_of(coding, code))) - code_bias);
  };
  if (has_table) {
    for (int i = 0; i < kCacheLine; ++i) decoder.planes[0][i] = stored_byte(i % count);
  } else {
    for (int code = 0; code < count; ++code) stored_codes[code] = stored_byte(code);
  }
  return true;
}

bool Layout::try_float8(const Coding &coding) {
  // Formats differ in their NaNs and in their highest exponent, which weights seldom use.
  constexpr int kMostOddCodes = 10;
  for (const int exponent_bits : {4, 5}) {
    const auto decoded = [&](int code) {
      const int bits = (code & 0x80) << 8 | (code & 0x7F) << (3 + exponent_bits);
      return Float16{static_cast<uint16_t>(bits)}.widened();
    };
    const float ratio = coding.levels[1] / decoded(1);
    if (!(ratio >= 0x1p-16f && ratio <= 0x1p16f) || ratio != std::ldexp(1.0f, std::ilogb(ratio))) {
      continue;
    }
    for (uint16_t code = 0; code < 256; ++code) {
      stored_codes[code] = coding.levels[code] == decoded(code) * ratio ? code : kNoCode;
    }
    if (std::ranges::count(stored_codes, kNoCode) > kMostOddCodes) continue;
    decoder.exponent_bits = exponent_bits;
    unit = ratio;
    return true;
  }
  return false;
}

void Layout::place_numbers(const Coding &coding, unsigned surprises) {
  segment_depth = std::min(segment_depth, shortest_run(coding));
  const auto shift_of = [&](int64_t length) {
    return std::countr_zero(static_cast<uint64_t>(length / segment_depth));
  };
  numbers.block_shift = shift_of(stored_length(coding, coding.block));
  numbers.sub_block_shift = shift_of(shortest_run(coding));
  numbers.scale_size = surprises & kWideScales ? 4 : 2;
  numbers.offset_size = !coding.has_offsets ? 0 : surprises & kWideOffsets ? 4 : 2;
  numbers.zero_size = coding.has_zeros;
  numbers.factor_count = coding.sub_block ? 1 + coding.has_offsets : 0;
}

Layout::Chunk Layout::chunk(int64_t index) const {
  const int64_t units_per_segment = segment_depth / kUnitDepth;
  const int64_t full = kChunkDepth / segment_depth;
  const auto placed = [&](int64_t start, int64_t count) {
    const auto how_many = [&](int shift) { return (count + (1 << shift) - 1) >> shift; };
    const int64_t factors = start + how_many(numbers.block_shift) * block_bytes();
    const int64_t codes =
        round_up(factors + how_many(numbers.sub_block_shift) * sub_block_bytes(), kCacheLine);
    const int64_t units = count * units_per_segment;
    return Chunk{
        index * full, count, units, start, factors, codes, codes + units * format->unit_bytes()};
  };
  return placed(index * placed(0, full).end, std::min(full, segments() - index * full));
}

}  // namespace tw::gemm::quantized
