#include "core/quantized.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

namespace tw {
namespace {

constexpr int64_t kCodesPerRead = 256 << 10;
// Formats that pack along the rows, and the panels of products, hold a power of two of rows.
constexpr int64_t kRowsInStep = 64;

template <class T>
T *advanced(T *array, int64_t count) {
  return array ? array + count : nullptr;
}

// Writes the values of a row in the order of its codes.
void dequantize_row(const Coding &coding, const CodedRows &row, float *__restrict into) {
  const int64_t run = coding.sub_block ? coding.sub_block : coding.block;
  for (int64_t start = 0, index = 0; start < coding.columns; ++index) {
    const int64_t block = start / coding.block, count = std::min(run, coding.columns - start);
    const uint8_t *__restrict const codes = row.codes + start;
    float *__restrict const values = into + start;
    const float zero = row.zeros ? row.zeros[block] : coding.zero;
    const float scale = row.scales[block] * (row.scale_factors ? row.scale_factors[index] : 1.0f);
    if (coding.levels.empty()) {
      for (int64_t i = 0; i < count; ++i) values[i] = (codes[i] - zero) * scale;
    } else {
      for (int64_t i = 0; i < count; ++i) values[i] = (coding.levels[codes[i]] - zero) * scale;
    }
    if (row.offsets) {
      const float offset =
          row.offsets[block] * (row.offset_factors ? row.offset_factors[index] : 1.0f);
      for (int64_t i = 0; i < count; ++i) values[i] += offset;
    }
    start += count;
  }
}

Coding with_rows(Coding coding, int64_t rows) {
  coding.rows = rows;
  return coding;
}

// Runs of rows of other matrices, one after another.
class Spliced final : public QuantizedMatrix {
 public:
  struct Run {
    Quantized matrix;
    int64_t first, count;
  };

  Spliced(const Coding &coding, std::vector<Run> runs)
      : QuantizedMatrix(with_rows(coding, total_rows(runs))), runs_(std::move(runs)) {
    for (const Run &run : runs_) ends_.push_back((ends_.empty() ? 0 : ends_.back()) + run.count);
  }

  void read(int64_t first, const CodedRows &into) const override {
    auto index = static_cast<size_t>(std::ranges::upper_bound(ends_, first) - ends_.begin());
    for (int64_t done = 0; done < into.count; ++index) {
      const Run &run = runs_[index];
      const int64_t left = ends_[index] - (first + done), count = std::min(left, into.count - done);
      run.matrix->read(run.first + run.count - left, into.slice(coding(), done, count));
      done += count;
    }
  }

 private:
  static int64_t total_rows(const std::vector<Run> &runs) {
    return std::transform_reduce(runs.begin(), runs.end(), int64_t{0}, std::plus(),
                                 [](const Run &run) { return run.count; });
  }

  const std::vector<Run> runs_;
  std::vector<int64_t> ends_;  // the row of this matrix that follows each run
};

}  // namespace

bool Coding::operator==(const Coding &other) const {
  const auto fields = [](const Coding &of) {
    return std::tie(of.rows, of.columns, of.bits, of.block, of.sub_block, of.zero, of.has_zeros,
                    of.has_offsets, of.order);
  };
  const auto pattern = [](float level) { return std::bit_cast<uint32_t>(level); };
  return fields(*this) == fields(other) &&
         std::ranges::equal(levels, other.levels, {}, pattern, pattern);
}

CodedRows CodedRows::slice(const Coding &coding, int64_t first, int64_t rows) const {
  const int64_t blocks = first * coding.blocks(), sub_blocks = first * coding.sub_blocks();
  return {rows,
          codes + first * coding.columns,
          scales + blocks,
          advanced(offsets, blocks),
          advanced(zeros, blocks),
          advanced(scale_factors, sub_blocks),
          advanced(offset_factors, sub_blocks)};
}

CodedBuffer::CodedBuffer(const Coding &coding, int64_t count) {
  const int64_t blocks = count * coding.blocks(), sub_blocks = count * coding.sub_blocks();
  memory_ = std::make_unique_for_overwrite<std::byte[]>(blocks * (2 * sizeof(float) + 1) +
                                                        2 * sub_blocks + count * coding.columns);
  std::byte *next = memory_.get();
  const auto take = [&]<class T>(T *&array, int64_t size, bool is_used) {
    array = is_used ? reinterpret_cast<T *>(next) : nullptr;
    next += size * sizeof(T);
  };
  rows_.count = count;
  take(rows_.scales, blocks, true);
  take(rows_.offsets, blocks, coding.has_offsets);
  take(rows_.codes, count * coding.columns, true);
  take(rows_.zeros, blocks, coding.has_zeros);
  take(rows_.scale_factors, sub_blocks, coding.sub_block);
  take(rows_.offset_factors, sub_blocks, coding.sub_block && coding.has_offsets);
}

int64_t QuantizedMatrix::rows_per_read() const {
  const int64_t rows = ceil_div(kCodesPerRead, std::max<int64_t>(coding_.columns, 1));
  return round_up(rows, kRowsInStep);
}

void QuantizedMatrix::read_values(int64_t first, int64_t count, float *into) const {
  const int64_t step = std::min(count, rows_per_read());
  const CodedBuffer buffer(coding_, step);
  for (int64_t done = 0; done < count; done += step) {
    const CodedRows rows = buffer.rows().slice(coding_, 0, std::min(step, count - done));
    read(first + done, rows);
    dequantize(coding_, rows, into + done * coding_.columns);
  }
}

void dequantize(const Coding &coding, const CodedRows &rows, float *into) {
  std::vector<float> unordered(coding.order.size());
  for (int64_t i = 0; i < rows.count; ++i, into += coding.columns) {
    dequantize_row(coding, rows.slice(coding, i, 1), unordered.empty() ? into : unordered.data());
    for (size_t at = 0; at < unordered.size(); ++at) into[coding.order[at]] = unordered[at];
  }
}

Quantized pick_rows(Quantized matrix, std::vector<int64_t> picks) {
  std::vector<Spliced::Run> runs;
  for (const int64_t pick : picks) {
    if (runs.empty() || runs.back().first + runs.back().count != pick) {
      runs.push_back({matrix, pick, 0});
    }
    ++runs.back().count;
  }
  return std::make_shared<Spliced>(matrix->coding(), std::move(runs));
}

Quantized slice_rows(Quantized matrix, int64_t first, int64_t count) {
  if (count == matrix->coding().rows) return matrix;
  return std::make_shared<Spliced>(matrix->coding(),
                                   std::vector{Spliced::Run{matrix, first, count}});
}

Quantized join_rows(std::vector<Quantized> parts) {
  const Coding common = with_rows(parts.front()->coding(), 0);
  std::vector<Spliced::Run> runs;
  for (const Quantized &part : parts) {
    if (with_rows(part->coding(), 0) != common) return nullptr;
    runs.push_back({part, 0, part->coding().rows});
  }
  return std::make_shared<Spliced>(common, std::move(runs));
}

}  // namespace tw
