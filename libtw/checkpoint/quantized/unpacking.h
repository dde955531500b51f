// The ways in which schemes lay out codes, scales and zero points. Each function returns a reader
// of one such array. Its caller has checked that the stored part is large enough.
#pragma once

#include <functional>
#include <vector>

#include "checkpoint/quantized/row_reader.h"

namespace tw::quantized {

// Writes an array's entries for `count` rows of the weight, one row after another.
template <class T>
using Rows = std::function<void(int64_t first, int64_t count, T *into)>;

// Each row of `part` starts with `columns` fields of `bits` bits, lowest bits first.
Rows<uint8_t> packed_along_rows(RowReader part, int64_t columns, int bits);

enum class FieldOrder { Ascending, Awq };

// Each column of `part` is a sequence of 32-bit words, which holds a field of `bits` bits for each
// row, lowest bits first. `addend` is added to each word before its fields are taken.
Rows<uint8_t> packed_across_rows(RowReader part, int bits, FieldOrder order = FieldOrder::Ascending,
                                 uint32_t addend = 0);

// `bytes` has rows of one byte, which hold the flattened weight with the high nibble first.
Rows<uint8_t> flat_nibbles(RowReader bytes, int64_t columns);

// Returns the rows of `codes`, which are int8, plus 2^(bits - 1). It throws on a code that doesn't
// fit in `bits` bits.
Rows<uint8_t> signed_codes(RowReader codes, int bits);

// Returns `zero_points` plus `bias`. It throws on a sum that is not an integer from 0 to 255.
Rows<uint8_t> biased_zeros(Rows<float> zero_points, int64_t width, int bias);

// A weight's shape, cut into blocks of the size `block`. The last blocks may be partial.
struct Grid {
  Dims shape, block;

  Dims counts() const;  // of the blocks along each dimension
};

// `numbers` has a row for each row of blocks, which starts with a number for each block.
Rows<float> numbers_by_block(RowReader numbers, Grid grid);

// `numbers` gives rows of one number, each for `block` elements of the flattened weight. The result
// has a number for each `gcd(columns, block)` columns, since no such run spans two blocks.
Rows<float> numbers_by_flat_block(Rows<float> numbers, int64_t columns, int64_t block);

// Returns `rows`, of `width` entries, with `change` applied to each entry.
template <class T, class Change>
Rows<T> changed(Rows<T> rows, int64_t width, Change change) {
  return [rows = std::move(rows), width, change](int64_t first, int64_t count, T *into) {
    rows(first, count, into);
    for (T *entry = into, *const end = into + count * width; entry != end; ++entry)
      *entry = static_cast<T>(change(*entry));
  };
}

// Returns the rows whose entry i is entry `picks[i]` of a row of `rows`, which has `width` entries.
template <class T>
Rows<T> picked(Rows<T> rows, int64_t width, std::vector<int32_t> picks) {
  return [rows = std::move(rows), width, picks = std::move(picks)](int64_t first, int64_t count,
                                                                   T *into) {
    const auto all = std::make_unique_for_overwrite<T[]>(count * width);
    rows(first, count, all.get());
    for (const T *row = all.get(), *const end = row + count * width; row != end; row += width) {
      for (const int32_t pick : picks) *into++ = row[pick];
    }
  };
}

}  // namespace tw::quantized
