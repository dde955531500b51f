#include "ops/gemm/cpu/quantize.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace tw::gemm {
namespace {

class Rounded final : public QuantizedMatrix {
 public:
  Rounded(Coding coding, RowReader read)
      : QuantizedMatrix(std::move(coding)), read_(std::move(read)) {}

  void read(int64_t first, const CodedRows &into) const override {
    const Coding &c = coding();
    std::vector<float> values(into.count * c.columns);
    read_(first, into.count, values.data());
    for (int64_t block = 0; block < into.count * c.blocks(); ++block) {
      const int64_t row = block / c.blocks(), column = block % c.blocks() * c.block;
      const int64_t begin = row * c.columns + column;
      const int64_t end = begin + std::min(c.block, c.columns - column);
      float largest = 0;
      for (int64_t i = begin; i < end; ++i) {
        if (!std::isfinite(values[i])) {
          fail(TW_ERR_ARGUMENT, "can't quantize a weight: its row ", first + row,
               " holds a value that isn't finite");
        }
        largest = std::max(largest, std::abs(values[i]));
      }
      const float scale = into.scales[block] = largest / static_cast<float>(c.zero - 1);
      for (int64_t i = begin; i < end; ++i) {
        into.codes[i] = static_cast<uint8_t>(c.zero + (scale ? std::lrint(values[i] / scale) : 0));
      }
    }
  }

 private:
  const RowReader read_;
};

}  // namespace

Quantized quantize(int64_t rows, int64_t columns, RowReader read, tw_dtype dtype) {
  if (dtype != TW_INT4 && dtype != TW_INT8) {
    fail(TW_ERR_ARGUMENT, "a layer can only be quantized to int4 or int8");
  }
  const int bits = dtype == TW_INT4 ? 4 : 8;
  const auto zero = static_cast<uint8_t>(1 << (bits - 1));
  return std::make_shared<Rounded>(
      Coding{.rows = rows, .columns = columns, .bits = bits, .zero = zero}, std::move(read));
}

}  // namespace tw::gemm
