#include "ops/gemm/cpu/quantized/weight.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <exception>

#include "backend/cpu/thread_pool.h"
#include "core/minifloat.h"
#include "core/view.h"

namespace tw::gemm::quantized {
namespace {

// Where the numbers of one segment and one column are, from the start of the panel.
struct Places {
  int64_t scale, offset, zero, scale_factor, offset_factor;

  Places(const Layout &layout, const Layout::Chunk &chunk, int64_t segment, int64_t column) {
    const Numbers &numbers = layout.numbers;
    const int64_t columns = layout.format->panel_columns;
    const int64_t block = chunk.numbers + (segment >> numbers.block_shift) * layout.block_bytes();
    scale = block + column * numbers.scale_size;
    offset = block + columns * numbers.scale_size + column * numbers.offset_size;
    zero = block + columns * (numbers.scale_size + numbers.offset_size) + column;
    scale_factor =
        chunk.factors + (segment >> numbers.sub_block_shift) * layout.sub_block_bytes() + column;
    offset_factor = scale_factor + columns;
  }
};

// Returns whether `size` bytes hold the value exactly.
bool store_real(float value, int size, std::byte *to) {
  if (size == 4) {
    std::memcpy(to, &value, sizeof value);
    return true;
  }
  const Float16 narrow = Float16::nearest(value);
  std::memcpy(to, &narrow, sizeof narrow);
  return narrow.widened() == value || std::isnan(value);
}

float load_real(const std::byte *from, int size) {
  const auto loaded = [&](auto value) {
    std::memcpy(&value, from, sizeof value);
    return value;
  };
  return size == 4 ? loaded(0.0f) : loaded(Float16{}).widened();
}

// The power of two that brings the row's largest scale or offset to float16's highest exponent.
float factor_of(const Coding &coding, const CodedRows &row) {
  float largest = 0;
  for (const float *const values : {row.scales, row.offsets}) {
    for (int64_t i = 0, count = values ? coding.blocks() : 0; i < count; ++i) {
      if (std::isfinite(values[i])) largest = std::max(largest, std::abs(values[i]));
    }
  }
  return largest == 0 ? 1 : std::ldexp(1.0f, std::max(std::ilogb(largest) - 15, -126));
}

// Packs the rows of one read, and notes what its layout can't hold.
class Packer {
 public:
  Packer(const Coding &coding, const Layout &layout)
      : coding_(coding),
        layout_(layout),
        keeps_codes_(std::ranges::all_of(
            layout.stored_codes, [next = 0](int code) mutable { return code == next++; })) {}

  unsigned surprises() const { return surprises_; }

  // Returns the row's factor.
  float pack(const CodedRows &row, std::byte *panel, int64_t column) {
    const bool is_widened = layout_.name == FormatName::Float32;
    const float factor = is_widened ? 1 : factor_of(coding_, row);
    if (is_widened) widen(row);
    for (int64_t index = 0; index * kChunkDepth < coding_.columns; ++index) {
      const Layout::Chunk chunk = layout_.chunk(index);
      const int64_t first = index * kChunkDepth;
      const uint8_t *codes;
      if (is_widened) {
        store_real(1, layout_.numbers.scale_size, panel + Places(layout_, chunk, 0, column).scale);
        codes = reinterpret_cast<const uint8_t *>(values_.data() + first);
      } else {
        pack_numbers(row, 1 / factor, chunk, panel, column);
        codes = recode(row.codes + first, std::min(kChunkDepth, coding_.columns - first));
      }
      layout_.format->pack(codes, chunk.units, column, panel + chunk.codes);
    }
    return factor;
  }

 private:
  // Puts the row's values in `values_`, in the order of its codes.
  void widen(const CodedRows &row) {
    if (values_.empty()) {
      values_.resize(round_up(coding_.columns, kSegmentDepth));
      unordered_ = coding_;
      unordered_.order.clear();
    }
    dequantize(unordered_, row, values_.data());
  }

  void pack_numbers(const CodedRows &row, float boost, const Layout::Chunk &chunk, std::byte *panel,
                    int64_t column) {
    const Numbers &numbers = layout_.numbers;
    for (int64_t segment = 0; segment < chunk.segments; segment += 1 << numbers.sub_block_shift) {
      const Places at(layout_, chunk, segment, column);
      const int64_t k = (chunk.first_segment + segment) * layout_.segment_depth;
      if (row.scale_factors) {
        const int64_t sub_block = k / coding_.sub_block;
        panel[at.scale_factor] = std::byte(row.scale_factors[sub_block]);
        if (row.offsets) panel[at.offset_factor] = std::byte(row.offset_factors[sub_block]);
      }
      if (segment & ((1 << numbers.block_shift) - 1)) continue;
      const int64_t block = k / coding_.block;
      if (!store_real(row.scales[block] * boost, numbers.scale_size, panel + at.scale)) {
        surprises_ |= kWideScales;
      }
      if (row.offsets &&
          !store_real(row.offsets[block] * boost, numbers.offset_size, panel + at.offset)) {
        surprises_ |= kWideOffsets;
      }
      if (row.zeros) panel[at.zero] = std::byte(row.zeros[block] ^ 0x80);
    }
  }

  // Returns the codes as they are stored, padded to whole segments.
  const uint8_t *recode(const uint8_t *__restrict codes, int64_t count) {
    if (keeps_codes_ && count % kSegmentDepth == 0) return codes;
    unsigned all = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint16_t stored = layout_.stored_codes[codes[i]];
      recoded_[i] = static_cast<uint8_t>(stored);
      all |= stored;
    }
    if (all & Layout::kNoCode) surprises_ |= kOddCodes;
    std::fill(recoded_ + count, recoded_ + round_up(count, kSegmentDepth), 0);
    return recoded_;
  }

  const Coding &coding_;
  const Layout &layout_;
  const bool keeps_codes_;
  unsigned surprises_ = 0;
  uint8_t recoded_[kChunkDepth];
  Coding unordered_;
  std::vector<float> values_;
};

}  // namespace

// Only the weight's own numbers show how narrow they can be stored. A weight that needs a wider
// layout nearly always shows that in its first rows, so little is read twice.
Weight::Weight(const QuantizedMatrix &matrix, const InstructionSet &set, int max_threads)
    : layout_(matrix.coding(), set, 0), order_(matrix.coding().order), zero_(matrix.coding().zero) {
  unsigned surprises = 0;
  while (const unsigned more = pack(matrix, threads_allowed(max_threads))) {
    layout_ = Layout(matrix.coding(), set, surprises |= more);
  }
}

// Stops at the first surprise, and returns it.
unsigned Weight::pack(const QuantizedMatrix &matrix, int threads) {
  const Coding &coding = matrix.coding();
  const int64_t columns = layout_.format->panel_columns, panels = ceil_div(coding.rows, columns);
  check_shape({panels, columns, layout_.chunks(), kChunkDepth}, TW_FLOAT64);
  panel_bytes_ = layout_.chunk(layout_.chunks() - 1).end;
  panels_ = {};
  panels_ = allocate(panels * panel_bytes_);
  factors_ = allocate(panels * columns * int64_t{sizeof(float)});
  auto *const factors = reinterpret_cast<float *>(factors_.data);
  std::fill_n(factors, panels * columns, 1.0f);
  if (coding.columns == 0) return 0;

  // The error of the lowest task is the one that is thrown, whichever thread meets an error first.
  const int64_t task_rows = round_up(matrix.rows_per_read(), columns);
  const int64_t tasks = ceil_div(coding.rows, task_rows);
  std::vector<std::exception_ptr> errors(tasks);
  std::atomic<int64_t> failed = tasks;
  std::atomic<unsigned> surprises = 0;
  parallel_for(tasks, threads, [&](int64_t task) {
    if (surprises || task > failed) return;
    const int64_t first = task * task_rows, count = std::min(task_rows, coding.rows - first);
    const CodedBuffer buffer(coding, count);
    try {
      matrix.read(first, buffer.rows());
    } catch (...) {
      errors[task] = std::current_exception();
      failed = task;
      return;
    }
    Packer packer(coding, layout_);
    for (int64_t row = first; row < first + count && !packer.surprises(); ++row) {
      std::byte *const panel = panels_.data + row / columns * panel_bytes_;
      if (row % columns == 0) std::memset(panel, 0, panel_bytes_);
      factors[row] = packer.pack(buffer.rows().slice(coding, row - first, 1), panel, row % columns);
    }
    surprises |= packer.surprises();
  });
  for (const std::exception_ptr &error : errors) {
    if (error && !surprises) std::rethrow_exception(error);
  }
  return surprises;
}

void Weight::read_row(int64_t row, float *into) const {
  const Numbers &numbers = layout_.numbers;
  const int64_t columns = layout_.format->panel_columns, column = row % columns;
  const std::byte *const stored = panel(row / columns);
  const auto integer = [&](int64_t at) { return static_cast<float>(int8_t(stored[at])); };
  for (int64_t index = 0; index * kChunkDepth < layout_.depth; ++index) {
    const Layout::Chunk chunk = layout_.chunk(index);
    float values[kChunkDepth];
    uint8_t codes[kChunkDepth];
    const bool is_widened = layout_.name == FormatName::Float32;
    layout_.format->unpack(stored + chunk.codes, chunk.units, column,
                           is_widened ? reinterpret_cast<uint8_t *>(values) : codes);
    for (int64_t segment = 0; segment < chunk.segments && !is_widened; ++segment) {
      const Places at(layout_, chunk, segment, column);
      const auto real = [&](int64_t place, int size, int64_t factor_place) {
        const float value = load_real(stored + place, size) * factors()[row];
        return numbers.factor_count ? value * integer(factor_place) : value;
      };
      const float zero = numbers.zero_size ? integer(at.zero) + 128 : zero_;
      const float scale = real(at.scale, numbers.scale_size, at.scale_factor);
      // Adding -0 changes no value, not even the sign of a zero.
      const float offset =
          numbers.offset_size ? real(at.offset, numbers.offset_size, at.offset_factor) : -0.0f;
      const int64_t begin = segment * layout_.segment_depth;
      for (int64_t i = begin; i < begin + layout_.segment_depth; ++i) {
        values[i] = (layout_.levels[codes[i]] - zero) * scale + offset;
      }
    }
    const int64_t first = index * kChunkDepth, count = std::min(kChunkDepth, layout_.depth - first);
    if (order_.empty()) {
      std::copy_n(values, count, into + first);
    } else {
      for (int64_t i = 0; i < count; ++i) into[order_[first + i]] = values[i];
    }
  }
}

}  // namespace tw::gemm::quantized
