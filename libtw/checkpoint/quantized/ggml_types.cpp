#include "checkpoint/quantized/ggml_types.h"

#include <algorithm>
#include <cstring>

#include "core/minifloat.h"

namespace tw::quantized {
namespace {

template <class T>
T load(const uint8_t *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

float half_at(const uint8_t *bytes) { return load<Float16>(bytes).widened(); }

// ggml packs a run of numbers as planes: the lowest `kBits` bits of `kBytes` bytes hold the first
// `kBytes` numbers, the next `kBits` bits hold the next, and so on. The loops have fixed lengths,
// so that they vectorize.
template <int kBits, int kBytes>
void unpack_planes(const uint8_t *__restrict packed, uint8_t *__restrict numbers) {
#pragma GCC unroll 8
  for (int shift = 0; shift < 8; shift += kBits, numbers += kBytes) {
    for (int i = 0; i < kBytes; ++i) numbers[i] = packed[i] >> shift & ((1 << kBits) - 1);
  }
}

// Unpacks planes as the bits from `kFirstBit` on of numbers whose lower bits are in place.
template <int kBits, int kBytes, int kFirstBit>
void add_high_planes(const uint8_t *__restrict packed, uint8_t *__restrict numbers) {
  uint8_t high[8 / kBits * kBytes];
  unpack_planes<kBits, kBytes>(packed, high);
  for (size_t i = 0; i < sizeof high; ++i) numbers[i] |= static_cast<uint8_t>(high[i] << kFirstBit);
}

// Sets bit 4 of code i to bit i of the four `packed` bytes.
void add_fifth_bits(const uint8_t *packed, uint8_t *codes) {
  constexpr uint64_t kEachByte = 0x0101010101010101, kOwnBit = 0x8040201008040201;
  for (int i = 0; i < 4; ++i, codes += 8) {
    // Byte j keeps only bit j, and the sum carries that bit to the top of the byte.
    const uint64_t tops = (packed[i] * kEachByte & kOwnBit) + 0x7F * kEachByte;
    const uint64_t eight = load<uint64_t>(codes) | (tops >> 3 & 0x10 * kEachByte);
    std::memcpy(codes, &eight, sizeof eight);
  }
}

template <int kCount>
void bias_by_128(const uint8_t *__restrict signed_codes, uint8_t *__restrict codes) {
  for (int i = 0; i < kCount; ++i) codes[i] = signed_codes[i] ^ 0x80;
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: a scale, any offset, any fifth bits, and 32 nibbles.
template <int kBits, bool kHasOffset>
void unpack_nibbles(const uint8_t *block, const CodedRows &into, int64_t index) {
  constexpr int kHeader = kHasOffset ? 4 : 2;
  uint8_t *const codes = into.codes + 32 * index;
  into.scales[index] = half_at(block);
  if constexpr (kHasOffset) into.offsets[index] = half_at(block + 2);
  unpack_planes<4, 16>(block + kHeader + (kBits == 5 ? 4 : 0), codes);
  if constexpr (kBits == 5) add_fifth_bits(block + kHeader, codes);
}

// A scale, and 32 signed bytes.
void unpack_q8_0(const uint8_t *block, const CodedRows &into, int64_t index) {
  into.scales[index] = half_at(block);
  bias_by_128<32>(block + 2, into.codes + 32 * index);
}

// An E8M0 exponent, and 32 nibbles. The levels are doubled to make them whole, so the scale is
// halved. ggml doesn't treat the exponent 255 as NaN.
void unpack_mxfp4(const uint8_t *block, const CodedRows &into, int64_t index) {
  const uint32_t exponent = block[0];
  into.scales[index] =
      std::bit_cast<float>(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
  unpack_planes<4, 16>(block + 1, into.codes + 32 * index);
}

// The types below have 256 elements in a block. Those with an offset subtract it.

// 16 bytes that each hold a sub-block's two factors, 64 bytes of codes, a scale and an offset.
void unpack_q2_k(const uint8_t *block, const CodedRows &into, int64_t index) {
  uint8_t factors[32];
  unpack_planes<4, 16>(block, factors);
  std::memcpy(into.scale_factors + 16 * index, factors, 16);
  std::memcpy(into.offset_factors + 16 * index, factors + 16, 16);
  uint8_t *const codes = into.codes + 256 * index;
  for (int i = 0; i < 2; ++i) unpack_planes<2, 32>(block + 16 + 32 * i, codes + 128 * i);
  into.scales[index] = half_at(block + 80);
  into.offsets[index] = -half_at(block + 82);
}

// 32 bytes of third bits, 64 bytes of lower bits, 16 factors of 6 bits, and a scale.
void unpack_q3_k(const uint8_t *block, const CodedRows &into, int64_t index) {
  uint8_t *const codes = into.codes + 256 * index;
  for (int i = 0; i < 2; ++i) unpack_planes<2, 32>(block + 32 + 32 * i, codes + 128 * i);
  add_high_planes<1, 32, 2>(block, codes);
  uint8_t factors[16];
  unpack_planes<4, 8>(block + 96, factors);
  add_high_planes<2, 4, 4>(block + 104, factors);
  for (uint8_t &factor : factors) factor -= 32;
  std::memcpy(into.scale_factors + 16 * index, factors, 16);
  into.scales[index] = half_at(block + 108);
}

// Q4_K and Q5_K: a scale, an offset, 12 bytes of factors, any fifth bits, and 256 nibbles.
template <int kBits>
void unpack_q4_or_q5_k(const uint8_t *block, const CodedRows &into, int64_t index) {
  into.scales[index] = half_at(block);
  into.offsets[index] = -half_at(block + 2);
  // Of each kind of factor, the first four are the low 6 bits of four bytes. The other four have
  // their top 2 bits above those, and their low 4 bits among the last four bytes.
  const auto put = [&](int8_t *factors, uint32_t own, uint32_t nibbles) {
    const uint32_t eight[] = {own & 0x3F3F3F3F, (own >> 2 & 0x30303030) | (nibbles & 0x0F0F0F0F)};
    std::memcpy(factors + 8 * index, eight, sizeof eight);
  };
  const auto nibbles = load<uint32_t>(block + 12);
  put(into.scale_factors, load<uint32_t>(block + 4), nibbles);
  put(into.offset_factors, load<uint32_t>(block + 8), nibbles >> 4);

  uint8_t *const codes = into.codes + 256 * index;
  const uint8_t *const low = block + (kBits == 5 ? 48 : 16);
  for (int i = 0; i < 4; ++i) unpack_planes<4, 32>(low + 32 * i, codes + 64 * i);
  if constexpr (kBits == 5) add_high_planes<1, 32, 4>(block + 16, codes);
}

// 256 nibbles, 64 bytes of upper bits, 16 signed factors, and a scale.
void unpack_q6_k(const uint8_t *block, const CodedRows &into, int64_t index) {
  uint8_t *const codes = into.codes + 256 * index;
  for (int i = 0; i < 2; ++i) {
    unpack_planes<4, 64>(block + 64 * i, codes + 128 * i);
    add_high_planes<2, 32, 4>(block + 128 + 32 * i, codes + 128 * i);
  }
  std::memcpy(into.scale_factors + 16 * index, block + 192, 16);
  into.scales[index] = half_at(block + 208);
}

// A float32 scale, 256 signed bytes, and sums that only ggml's products use.
void unpack_q8_k(const uint8_t *block, const CodedRows &into, int64_t index) {
  into.scales[index] = load<float>(block);
  bias_by_128<256>(block + 4, into.codes + 256 * index);
}

// A scale, the top 2 bits and then the low 4 bits of 8 factors, and 256 nibbles.
void unpack_iq4_xs(const uint8_t *block, const CodedRows &into, int64_t index) {
  into.scales[index] = half_at(block);
  const uint32_t high = load<uint16_t>(block + 2), low = load<uint32_t>(block + 4);
  for (int i = 0; i < 8; ++i) {
    const uint32_t factor = (low >> 4 * i & 15) | (high >> 2 * i & 3) << 4;
    into.scale_factors[8 * index + i] = static_cast<int8_t>(factor - 32);
    unpack_planes<4, 16>(block + 8 + 16 * i, into.codes + 256 * index + 32 * i);
  }
}

constexpr int8_t kIq4Levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
constexpr int8_t kDoubledE2m1[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
constexpr tw_dtype kCoded = TW_DTYPE_UNKNOWN;

// Q8_1 is absent because ggml and the gguf package disagree on its size.
constexpr GgmlType kTypes[] = {
    {0, "F32", 1, 4, TW_FLOAT32},
    {1, "F16", 1, 2, TW_FLOAT16},
    {24, "I8", 1, 1, TW_INT8},
    {25, "I16", 1, 2, TW_INT16},
    {26, "I32", 1, 4, TW_INT32},
    {27, "I64", 1, 8, TW_INT64},
    {28, "F64", 1, 8, TW_FLOAT64},
    {30, "BF16", 1, 2, TW_BFLOAT16},

    {2, "Q4_0", 32, 18, kCoded, unpack_nibbles<4, false>, 4, 8},
    {3, "Q4_1", 32, 20, kCoded, unpack_nibbles<4, true>, 4, 0, true},
    {6, "Q5_0", 32, 22, kCoded, unpack_nibbles<5, false>, 5, 16},
    {7, "Q5_1", 32, 24, kCoded, unpack_nibbles<5, true>, 5, 0, true},
    {8, "Q8_0", 32, 34, kCoded, unpack_q8_0, 8, 128},
    {10, "Q2_K", 256, 84, kCoded, unpack_q2_k, 2, 0, true, 16},
    {11, "Q3_K", 256, 110, kCoded, unpack_q3_k, 3, 4, false, 16},
    {12, "Q4_K", 256, 144, kCoded, unpack_q4_or_q5_k<4>, 4, 0, true, 32},
    {13, "Q5_K", 256, 176, kCoded, unpack_q4_or_q5_k<5>, 5, 0, true, 32},
    {14, "Q6_K", 256, 210, kCoded, unpack_q6_k, 6, 32, false, 16},
    {15, "Q8_K", 256, 292, kCoded, unpack_q8_k, 8, 128},
    {20, "IQ4_NL", 32, 18, kCoded, unpack_nibbles<4, false>, 4, 0, false, 0, kIq4Levels},
    {23, "IQ4_XS", 256, 136, kCoded, unpack_iq4_xs, 4, 0, false, 32, kIq4Levels},
    {39, "MXFP4", 32, 17, kCoded, unpack_mxfp4, 4, 0, false, 0, kDoubledE2m1},

    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {29, "IQ1_M", 256, 56},
    {31, "Q4_0_4_4", 32, 18},
    {32, "Q4_0_4_8", 32, 18},
    {33, "Q4_0_8_8", 32, 18},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
};

const GgmlType *or_null(const GgmlType *found) {
  return found == std::end(kTypes) ? nullptr : found;
}

}  // namespace

Coding GgmlType::coding(int64_t rows, int64_t columns) const {
  return {.rows = rows,
          .columns = columns,
          .bits = bits,
          .levels = {levels, levels ? levels + (1 << bits) : nullptr},
          .block = block,
          .sub_block = sub_block,
          .zero = zero,
          .has_offsets = has_offsets};
}

const GgmlType *find_ggml_type(uint32_t number) {
  return or_null(std::ranges::find(kTypes, number, &GgmlType::number));
}

const GgmlType *find_ggml_type(std::string_view name) {
  return or_null(std::ranges::find(kTypes, name, &GgmlType::name));
}

}  // namespace tw::quantized
