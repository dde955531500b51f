#include "checkpoint/quantized/unpacking.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "checkpoint/input/cursor.h"

namespace tw::quantized {
namespace {

const uint8_t *bytes_in(const Bytes &bytes) {
  return reinterpret_cast<const uint8_t *>(bytes.data);
}

uint32_t word_at(const uint8_t *words, int64_t index) {
  uint32_t word;
  std::memcpy(&word, words + index * sizeof word, sizeof word);
  return word;
}

template <int kFirstShift>
void unpack_nibbles(const uint8_t *__restrict bytes, int64_t count, uint8_t *__restrict into) {
  for (int64_t i = 0; i < count / 2; ++i) {
    into[2 * i] = bytes[i] >> kFirstShift & 15;
    into[2 * i + 1] = bytes[i] >> (4 - kFirstShift) & 15;
  }
  if (count % 2) into[count - 1] = bytes[count / 2] >> kFirstShift & 15;
}

// Eight fields fill `bits` bytes. Three halving steps move each of them into a byte of its own.
uint64_t spread_fields(uint64_t fields, int bits) {
  const auto split = [&](int width, int distance, uint64_t lanes) {
    const uint64_t mask = ((uint64_t{1} << width) - 1) * lanes;
    fields = (fields & mask) | (fields >> width & mask) << distance;
  };
  split(4 * bits, 32, 1);
  split(2 * bits, 16, 0x0000000100000001);
  split(bits, 8, 0x0001000100010001);
  return fields;
}

void unpack_fields(const uint8_t *bytes, int64_t count, int bits, uint8_t *into) {
  if (bits == 8) return void(std::memcpy(into, bytes, count));
  if (bits == 4) return unpack_nibbles<0>(bytes, count, into);
  const uint8_t *const end = bytes + ceil_div(count * bits, 8);
  const auto unpack = [&](int64_t readable, int64_t wanted) {
    uint64_t fields = 0;
    std::memcpy(&fields, bytes, readable);
    fields = spread_fields(fields, bits);
    std::memcpy(into, &fields, wanted);
  };
  for (; end - bytes >= 8; bytes += bits, into += 8, count -= 8) unpack(8, 8);
  for (; count > 0; bytes += bits, into += 8, count -= 8)
    unpack(end - bytes, std::min<int64_t>(count, 8));
}

// Takes the field at bit `shift` from each of `count` words. A field that doesn't end in its word
// continues in the word `count` places later.
void take_field(const uint8_t *__restrict words, int64_t count, uint32_t addend, int shift,
                int bits, uint8_t *__restrict into) {
  const uint32_t mask = (1u << bits) - 1;
  for (int64_t i = 0; i < count; ++i)
    into[i] = static_cast<uint8_t>((word_at(words, i) + addend) >> shift & mask);
  if (shift + bits <= 32) return;
  for (int64_t i = 0; i < count; ++i)
    into[i] |= static_cast<uint8_t>((word_at(words, count + i) + addend) << (32 - shift) & mask);
}

}  // namespace

Rows<uint8_t> packed_along_rows(RowReader part, int64_t columns, int bits) {
  return [=](int64_t first, int64_t count, uint8_t *into) {
    const Bytes bytes = part.bytes(first, count);
    const int64_t pitch = part.row_bytes();
    for (int64_t row = 0; row < count; ++row)
      unpack_fields(bytes_in(bytes) + row * pitch, columns, bits, into + row * columns);
  };
}

Rows<uint8_t> packed_across_rows(RowReader part, int bits, FieldOrder order, uint32_t addend) {
  return [=](int64_t first, int64_t count, uint8_t *into) {
    const int64_t begin = first * bits / 32, end = ceil_div((first + count) * bits, 32);
    const Bytes words = part.bytes(begin, end - begin);
    const int64_t columns = part.columns();
    for (int64_t row = first; row < first + count; ++row, into += columns) {
      // One of AWQ's words holds the four even rows, and then the four odd ones.
      const int64_t field =
          order == FieldOrder::Awq ? row / 8 * 8 + row % 2 * 4 + row % 8 / 2 : row;
      take_field(bytes_in(words) + (field * bits / 32 - begin) * columns * 4, columns, addend,
                 static_cast<int>(field * bits % 32), bits, into);
    }
  };
}

Rows<uint8_t> flat_nibbles(RowReader bytes, int64_t columns) {
  return [=](int64_t first, int64_t count, uint8_t *into) {
    const int64_t begin = first * columns, end = begin + count * columns, odd = begin % 2;
    const Bytes packed = bytes.bytes(begin / 2, ceil_div(end, 2) - begin / 2);
    if (odd) into[0] = bytes_in(packed)[0] & 15;
    unpack_nibbles<4>(bytes_in(packed) + odd, end - begin - odd, into + odd);
  };
}

Rows<uint8_t> signed_codes(RowReader codes, int bits) {
  return [=](int64_t first, int64_t count, uint8_t *__restrict into) {
    const Bytes stored = codes.bytes(first, count);
    const uint8_t *__restrict const bytes = bytes_in(stored);
    const int bias = 1 << (bits - 1);
    uint8_t used_bits = 0;
    for (int64_t i = 0, size = stored.size; i < size; ++i)
      used_bits |= into[i] = static_cast<uint8_t>(bytes[i] + bias);
    if (used_bits >> bits) fail_damaged("one of its codes doesn't fit in ", bits, " bits");
  };
}

Rows<uint8_t> biased_zeros(Rows<float> zero_points, int64_t width, int bias) {
  return [=](int64_t first, int64_t count, uint8_t *into) {
    std::vector<float> stored(count * width);
    zero_points(first, count, stored.data());
    for (const float zero_point : stored) {
      const float zero = zero_point + static_cast<float>(bias);
      if (!(zero >= 0 && zero <= 255) || zero != static_cast<uint8_t>(zero))
        fail_damaged("one of its zero points is not an integer in the range of its codes");
      *into++ = static_cast<uint8_t>(zero);
    }
  };
}

Dims Grid::counts() const {
  Dims counts;
  for (int dim = 0; dim < shape.size(); ++dim) counts.push_back(ceil_div(shape[dim], block[dim]));
  return counts;
}

Rows<float> numbers_by_block(RowReader numbers, Grid grid) {
  return [numbers, grid, counts = grid.counts()](int64_t first, int64_t count, float *into) {
    std::vector<int64_t> stored_rows(count);
    for (int64_t i = 0; i < count; ++i) {
      int64_t rest = first + i, stride = 1;
      for (int dim = counts.size() - 2; dim >= 0; rest /= grid.shape[dim], stride *= counts[dim--])
        stored_rows[i] += rest % grid.shape[dim] / grid.block[dim] * stride;
    }
    if (count == 0) return;
    const auto [low, high] = std::ranges::minmax(stored_rows);
    const std::vector<float> stored = numbers.floats(low, high - low + 1);
    const int64_t pitch = numbers.columns();
    for (const int64_t row : stored_rows)
      into = std::copy_n(&stored[(row - low) * pitch], counts.back(), into);
  };
}

Rows<float> numbers_by_flat_block(Rows<float> numbers, int64_t columns, int64_t block) {
  return [=](int64_t first, int64_t count, float *into) {
    const int64_t begin = first * columns, end = begin + count * columns, low = begin / block;
    std::vector<float> stored(ceil_div(end, block) - low);
    numbers(low, std::ssize(stored), stored.data());
    for (int64_t at = begin, run = std::gcd(columns, block); at < end; at += run)
      *into++ = stored[at / block - low];
  };
}

}  // namespace tw::quantized
