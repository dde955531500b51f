#include "ops/gemm/cpu/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/vector.h"
#include "core/error.h"

namespace tw::gemm {
namespace {

constexpr int64_t kBlock = 32;
// Adding this to a float of less than 2^22 leaves the nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23f;

// Rounds a scale away from zero to the 11 bits that float16 has, or to the fewer bits of a
// subnormal float.
float storable(double scale) {
  constexpr uint64_t kDropped = (uint64_t{1} << 42) - 1;
  const auto rounded =
      std::bit_cast<double>((std::bit_cast<uint64_t>(scale) + kDropped) & ~kDropped);
  const auto nearest = static_cast<float>(rounded);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) +
                              (std::abs(nearest) < std::abs(rounded)));
}

// Returns the scale, as a fraction of the block's extreme value, that leaves the least squared
// error with levels from -half to half - 1. `ratios` are the values over the extreme one. Each lane
// tries one rounding, which puts that value at or near -half, and fits a scale to it by least
// squares.
float search_scale(const float *ratios, float half) {
  using Lanes = VectorOf<float, 4>::type;
  const Lanes trials = Lanes{0.8f, 0.3f, -0.15f, -0.6f} - half;
  const Lanes lowest = Lanes{} - half, highest = Lanes{} + (half - 1);
  Lanes products{}, squares{};
  for (int64_t i = 0; i < kBlock; ++i) {
    Lanes levels = trials * ratios[i] + kRounder - kRounder;
    levels = levels > lowest ? levels : lowest;
    levels = levels < highest ? levels : highest;
    products += levels * ratios[i];
    squares += levels * levels;
  }
  const Lanes scales = products / squares, gains = scales * products;
  int best = 0;
  for (int lane = 1; lane < 4; ++lane) best = gains[lane] > gains[best] ? lane : best;
  return scales[best];
}

// Writes the codes of kBlock values, and returns their scale, which is NaN if one isn't finite.
float round_block(const float *__restrict values, int bits, uint8_t *__restrict codes) {
  // As integers, magnitudes keep their order, and NaN is above all.
  int32_t largest_bits = 0, highest_bits = 0;
  for (int64_t i = 0; i < kBlock; ++i) {
    const auto value = std::bit_cast<int32_t>(values[i]);
    largest_bits = std::max(largest_bits, value & INT32_MAX);
    highest_bits = std::max(highest_bits, value);
  }
  const auto largest = std::bit_cast<float>(largest_bits);
  const int half = 1 << (bits - 1);
  if (largest == 0 || !std::isfinite(largest)) {
    std::fill_n(codes, kBlock, half);
    return largest == 0 ? 0 : NAN;
  }

  // The reciprocal of a tiny value would overflow, and that of a huge one would be subnormal.
  const float boost = largest < 0x1p-64f ? 0x1p64f : largest > 0x1p64f ? 0x1p-64f : 1;
  float scale;
  if (bits == 8) {
    scale = storable(largest / 127.0);
  } else {
    const float extreme = highest_bits == largest_bits ? largest : -largest;
    const float per_extreme = 1 / (extreme * boost);
    float ratios[kBlock];
    for (int64_t i = 0; i < kBlock; ++i) ratios[i] = values[i] * boost * per_extreme;
    scale = storable(double{extreme} * search_scale(ratios, static_cast<float>(half)));
  }
  const float per_scale = 1 / (scale * boost);
  const auto lowest = static_cast<float>(-half), highest = static_cast<float>(half - 1);
  for (int64_t i = 0; i < kBlock; ++i) {
    const float level = std::min(std::max(values[i] * boost * per_scale, lowest), highest);
    codes[i] = static_cast<uint8_t>(std::bit_cast<int32_t>(level + kRounder) + half);
  }
  return scale;
}

class Rounded final : public QuantizedMatrix {
 public:
  Rounded(Coding coding, RowReader read)
      : QuantizedMatrix(std::move(coding)), read_(std::move(read)) {}

  void read(int64_t first, const CodedRows &into) const override {
    const auto values = std::make_unique_for_overwrite<float[]>(into.count * coding().columns);
    read_(first, into.count, values.get());
    for (int64_t row = 0; row < into.count; ++row) {
      if (!round_row(values.get() + row * coding().columns, into.slice(coding(), row, 1))) {
        fail(TW_ERR_ARGUMENT, "can't quantize a weight of shape (", coding().rows, ", ",
             coding().columns, "): its row ", first + row, " holds a value that isn't finite");
      }
    }
  }

 private:
  // Returns whether the values are finite.
  bool round_row(const float *values, const CodedRows &row) const {
    const int64_t whole = coding().columns / kBlock, left = coding().columns % kBlock;
    for (int64_t i = 0; i < whole; ++i) {
      row.scales[i] = round_block(values + i * kBlock, coding().bits, row.codes + i * kBlock);
    }
    if (left > 0) {
      float padded[kBlock] = {};
      uint8_t codes[kBlock];
      std::copy_n(values + whole * kBlock, left, padded);
      row.scales[whole] = round_block(padded, coding().bits, codes);
      std::copy_n(codes, left, row.codes + whole * kBlock);
    }
    return std::none_of(row.scales, row.scales + coding().blocks(),
                        [](float scale) { return std::isnan(scale); });
  }

  const RowReader read_;
};

}  // namespace

Quantized quantize_to_bits(int64_t rows, int64_t columns, RowReader read, int bits) {
  const auto zero = static_cast<uint8_t>(1 << (bits - 1));
  return std::make_shared<Rounded>(
      Coding{.rows = rows, .columns = columns, .bits = bits, .block = kBlock, .zero = zero},
      std::move(read));
}

Quantized quantize(int64_t rows, int64_t columns, RowReader read, tw_dtype dtype) {
  if (dtype != TW_INT4 && dtype != TW_INT8) {
    fail(TW_ERR_ARGUMENT, "a layer can only be quantized to int4 or int8");
  }
  return quantize_to_bits(rows, columns, std::move(read), dtype == TW_INT4 ? 4 : 8);
}

}  // namespace tw::gemm
