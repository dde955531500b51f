// Products with quantized weights of every kind of Coding, on each instruction set, against sums in
// double. A's values are multiples of their steps, so that rounding them changes nothing.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "backend/cpu/thread_pool.h"
#include "check.h"
#include "core/minifloat.h"
#include "ops/gemm/cpu/prepared.h"

namespace {

using namespace tw;
using Floats = std::vector<float>;

std::mt19937 engine;
int between(int low, int high) { return low + static_cast<int>(engine() % (high - low + 1)); }

// What the scales and offsets can be stored in.
enum class Precision { Half, BrainHalf, Single };

float random_real(Precision precision) {
  const float value = std::ldexp(static_cast<float>(between(-9999, 9999)) / 9999, between(-6, 0));
  if (precision == Precision::Half) return Float16::nearest(value).widened();
  return precision == Precision::Single ? value : BFloat16::nearest(value).widened() * 0x1p40f;
}

struct Kind {
  const char *name;
  Coding coding;
  double most_bits;  // for each weight in memory
  Precision precision = Precision::Half;
};

// Its first two rows have only the lowest code and only the highest, which overflow a sum soonest.
class RandomMatrix final : public QuantizedMatrix {
 public:
  RandomMatrix(const Coding &c, Precision precision)
      : QuantizedMatrix(c), buffer_(c, c.rows), all_(buffer_.rows()) {
    const int top = (1 << c.bits) - 1;
    for (int64_t i = 0; i < c.rows * c.columns; ++i) {
      int code = i < c.columns ? 0 : i < 2 * c.columns ? top : between(0, top);
      while (!c.levels.empty() && !std::isfinite(c.levels[code])) code = between(0, top);
      all_.codes[i] = static_cast<uint8_t>(code);
    }
    for (int64_t i = 0; i < c.rows * c.blocks(); ++i) {
      all_.scales[i] = random_real(precision);
      if (all_.offsets) all_.offsets[i] = random_real(precision);
      if (all_.zeros) all_.zeros[i] = static_cast<uint8_t>(between(0, std::min(top + 1, 255)));
    }
    for (int8_t *const factors : {all_.scale_factors, all_.offset_factors}) {
      for (int64_t i = 0; factors && i < c.rows * c.sub_blocks(); ++i) {
        factors[i] = static_cast<int8_t>(between(-128, 127));
      }
    }
  }

  void read(int64_t first, const CodedRows &into) const override {
    const Coding &c = coding();
    const CodedRows from = all_.slice(c, first, into.count);
    const auto copy = [&](auto CodedRows::*array, int64_t per_row) {
      if (from.*array) std::copy_n(from.*array, per_row * into.count, into.*array);
    };
    copy(&CodedRows::codes, c.columns);
    copy(&CodedRows::scales, c.blocks());
    copy(&CodedRows::offsets, c.blocks());
    copy(&CodedRows::zeros, c.blocks());
    copy(&CodedRows::scale_factors, c.sub_blocks());
    copy(&CodedRows::offset_factors, c.sub_blocks());
  }

  const CodedRows &all() const { return all_; }

 private:
  const CodedBuffer buffer_;
  const CodedRows all_;
};

Floats levels(int count, float (*level)(uint8_t)) {
  Floats all(count);
  for (int code = 0; code < count; ++code) all[code] = level(static_cast<uint8_t>(code));
  return all;
}

template <class Float8>
Coding float8(int64_t block) {
  return {.levels = levels(256, [](uint8_t code) { return Float8{code}.widened(); }),
          .block = block};
}

std::vector<Kind> kinds() {
  constexpr int64_t kRow = 1 << 20;
  const Floats iq4 = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  const Floats e2m1 = {0, .5, 1, 1.5, 2, 3, 4, 6, 0, -.5, -1, -1.5, -2, -3, -4, -6};
  const Floats curved = levels(16, [](uint8_t code) { return std::sinh(code / 7.0f - 1); });
  const Floats signed4 = levels(16, [](uint8_t code) { return (code ^ 8) - 8.0f; });
  const Floats signed8 = levels(256, [](uint8_t code) { return (code ^ 128) - 128.0f; });
  const Floats odd8 = levels(256, [](uint8_t code) { return std::sqrt(code + 0.0f); });
  return {
      {"Q4_0", {.bits = 4, .zero = 8}, 4.5},
      {"Q4_1", {.bits = 4, .has_offsets = true}, 5},
      {"Q5_0", {.bits = 5, .zero = 16}, 6.5},
      {"Q5_1", {.bits = 5, .has_offsets = true}, 7},
      {"Q8_0", {.bits = 8, .zero = 128}, 8.5},
      {"Q2_K", {.bits = 2, .block = 256, .sub_block = 16, .has_offsets = true}, 5.125},
      {"Q3_K", {.bits = 3, .block = 256, .sub_block = 16, .zero = 4}, 4.625},
      {"Q4_K", {.bits = 4, .block = 256, .sub_block = 32, .has_offsets = true}, 4.625},
      {"Q5_K", {.bits = 5, .block = 256, .sub_block = 32, .has_offsets = true}, 6.625},
      {"Q6_K", {.bits = 6, .block = 256, .sub_block = 16, .zero = 32}, 6.625},
      {"IQ4_XS", {.bits = 4, .levels = iq4, .block = 256, .sub_block = 32}, 4.375},
      {"MXFP4", {.bits = 4, .levels = e2m1}, 4.5, Precision::BrainHalf},
      {"GPTQ", {.bits = 4, .has_zeros = true}, 4.75, Precision::BrainHalf},
      {"GPTQ in 8 bits", {.block = 128, .has_zeros = true}, 8.25},
      {"NF4", {.bits = 4, .levels = curved, .block = 64}, 4.5, Precision::Single},
      {"E4M3", float8<Float8E4M3Fn>(128), 8.25, Precision::Single},
      {"E4M3 without -0", float8<Float8E4M3Fnuz>(kRow), 8.125},
      {"E5M2", float8<Float8E5M2>(16), 9},
      {"E5M2 without infinities", float8<Float8E5M2Fnuz>(32), 32.125},
      {"signed bytes", {.levels = signed8, .block = kRow}, 8.125, Precision::Single},
      {"signed halves", {.bits = 4, .levels = signed4, .block = 48, .has_zeros = true}, 5.5},
      {"everything",
       {.bits = 4, .levels = e2m1, .block = 96, .has_zeros = true, .has_offsets = true},
       6.25,
       Precision::Single},
      {"unsigned", {.bits = 6, .block = 64}, 8.25},
      {"a distant zero", {.bits = 1, .zero = 200}, 4.5},
      {"short blocks", {.bits = 4, .block = 12, .zero = 8}, 32.125},
      {"an odd table", {.levels = odd8, .has_offsets = true}, 32.125},
  };
}

// Each 16 elements, in the order of the codes, are integers up to 127 times a power of two.
Floats exact_rows(const Coding &coding, int64_t m) {
  const int64_t k = coding.columns;
  Floats a(m * k);
  for (int64_t row = 0; row < m; ++row) {
    int exponent = 0;
    for (int64_t i = 0; i < k; ++i) {
      if (i % 32 == 0) exponent = between(-2, 2);
      const int integer = row == 1                  ? -127
                          : i % 16 == 0 || row == 0 ? 127
                          : row == 2                ? 120  // which splits into 8 and -8
                                                    : between(-127, 127);
      a[row * k + (coding.order.empty() ? i : coding.order[i])] =
          std::ldexp(static_cast<float>(integer), exponent);
    }
  }
  return a;
}

Floats multiply(const gemm::PackedWeight &weight, const float *rows, int64_t m, Cpu cpu) {
  const int64_t k = weight.view().shape[0], n = weight.view().shape[1];
  Floats result(m * n, NAN);
  const auto matrix = [&](const float *data, int64_t columns) {
    return c_order_view(reinterpret_cast<std::byte *>(const_cast<float *>(data)), TW_FLOAT32,
                        {m, columns});
  };
  const View a = matrix(rows, k), c = matrix(result.data(), n);
  gemm::PreparedProduct({.a = &a, .b = {.packed = &weight}, .c = &c})(cpu);
  return result;
}

void test(const Kind &kind, int64_t m, int64_t n, int64_t k, bool is_permuted) {
  Coding coding = kind.coding;
  coding.rows = n;
  coding.columns = k;
  coding.order.resize(is_permuted ? k : 0);
  std::iota(coding.order.begin(), coding.order.end(), 0);
  std::ranges::shuffle(coding.order, engine);
  const RandomMatrix matrix(coding, kind.precision);
  const Floats a = exact_rows(coding, m);
  Floats values(n * k);
  dequantize(coding, matrix.all(), values.data());
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  std::vector<double> expected(m * n), tolerance(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    const float *const row = a.data() + i / n * k, *const column = values.data() + i % n * k;
    for (int64_t j = 0; j < k; ++j) {
      expected[i] += double{row[j]} * column[j];
      // An offset may cancel most of a value, so errors are relative to the largest.
      tolerance[i] += 16 * FLT_EPSILON * std::abs(row[j]) * largest;
    }
  }

  for (size_t index = 0; const InstructionSet *set = available_instruction_set(index); ++index) {
    const auto require = [&](bool condition, const char *complaint) {
      if (condition) return;
      fprintf(stderr, "%s, %ld x %ld x %ld on %s: %s\n", kind.name, m, n, k, set->name, complaint);
      exit(1);
    };
    const gemm::PackedWeight weight(matrix, *set, 2);
    const Floats found = multiply(weight, a.data(), m, {.set = set, .threads = 3});
    for (int64_t i = 0; i < m * n; ++i) {
      require(std::abs(found[i] - expected[i]) <= tolerance[i], "a wrong product");
    }
    for (int64_t rows = 1; rows <= std::min<int64_t>(m, 6); rows += n < 64 ? 1 : 6) {
      const Floats few = multiply(weight, a.data(), rows, {.set = set, .threads = 1});
      require(std::equal(few.begin(), few.end(), found.begin()), "a row depends on the others");
    }
    std::vector<int64_t> indices(n);
    std::iota(indices.begin(), indices.end(), 0);
    Floats read(n * k);
    weight.read_rows(indices.data(), n, read.data());
    require(read == values, "the values have changed");
    if (n % 64 == 0 && k % 512 == 0) {
      const auto bits = static_cast<double>(8 * weight.byte_count() - 32 * n);
      require(bits <= kind.most_bits * static_cast<double>(n * k), "too much memory");
    }
  }
}

// The kernels can't decode an 8-bit NaN, so a weight that holds one is stored in another way.
void test_a_code_that_is_nan() {
  Coding coding = float8<Float8E4M3Fn>(32);
  coding.rows = 3;
  coding.columns = 40;
  const RandomMatrix matrix(coding, Precision::Half);
  matrix.all().codes[2 * 40 + 35] = 0x7F;
  const Cpu cpu{.set = available_instruction_set(0), .threads = 1};
  const Floats found = multiply({matrix, *cpu.set, 1}, exact_rows(coding, 1).data(), 1, cpu);
  CHECK(std::isfinite(found[0]) && std::isfinite(found[1]) && std::isnan(found[2]));
}

}  // namespace

int main() {
  set_num_threads(3);
  const std::vector<Kind> all = kinds();
  for (const Kind &kind : all) {
    test(kind, 2, 64, 512, false);
    test(kind, between(7, 13), between(3, 40), between(513, 1100), false);
    test(kind, 6, between(65, 90), between(33, 100), true);
    test(kind, 2, 3, 0, false);
  }
  // These have several blocks of rows, groups of columns and reads.
  test(all[0], 150, 270, 40, false);
  test(all[7], 1, 200, 2100, false);
  test_a_code_that_is_nan();
}
