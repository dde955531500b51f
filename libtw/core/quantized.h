// A quantized weight, in the one form in which it passes from a file's reader to the products.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/arithmetic.h"

namespace tw {

// How a matrix is quantized. Each row is cut into blocks, and an element's value is
//
//   (level - zero) * (scale * scale_factor) + offset * offset_factor
//
// with each operation rounded to float32. The level belongs to the element's code. The zero, the
// scale and the offset belong to its block, and the two factors to its sub-block. A factor that a
// matrix lacks is 1, and an offset that it lacks is not added.
struct Coding {
  int64_t rows = 0, columns = 0;
  int bits = 8;  // from 1 to 8; every code is below 2^bits
  // The level of each of the 2^bits codes. If it is empty, each code is its own level.
  std::vector<float> levels{};
  int64_t block = 32;     // in columns; a row's last block may be shorter
  int64_t sub_block = 0;  // a divisor of `block`, or 0 if there are no factors
  uint8_t zero = 0;       // the zero of every block, unless `has_zeros`
  bool has_zeros = false, has_offsets = false;
  // A permutation, which gives the matrix's column for each position in a row of codes. If it is
  // empty, the codes are in the order of the columns.
  std::vector<int32_t> order{};

  int64_t blocks() const { return ceil_div(columns, block); }
  int64_t sub_blocks() const { return sub_block ? ceil_div(columns, sub_block) : 0; }
  // Levels are compared by their bits, since float8 has NaNs among them.
  bool operator==(const Coding &other) const;
};

// Where the codes and the numbers of consecutive rows are. Each array has the rows one after
// another, with no padding. An array that the Coding has no use for is null.
struct CodedRows {
  int64_t count;
  uint8_t *codes;                          // one for each column
  float *scales, *offsets;                 // one for each block
  uint8_t *zeros;                          // one for each block
  int8_t *scale_factors, *offset_factors;  // one for each sub-block

  CodedRows slice(const Coding &coding, int64_t first, int64_t rows) const;
};

// Uninitialised memory for some rows.
class CodedBuffer {
 public:
  CodedBuffer(const Coding &coding, int64_t count);

  const CodedRows &rows() const { return rows_; }

 private:
  std::unique_ptr<std::byte[]> memory_;
  CodedRows rows_;
};

// A quantized matrix whose rows are decoded on demand, and so never need to be in memory together.
// It is immutable and thread-safe.
class QuantizedMatrix {
 public:
  explicit QuantizedMatrix(Coding coding) : coding_(std::move(coding)) {}
  virtual ~QuantizedMatrix() = default;

  const Coding &coding() const { return coding_; }

  // Fills `into` with the rows from `first` on. The caller has checked the range, and asks for
  // about rows_per_read() rows at a time. It throws if the rows can't be read.
  virtual void read(int64_t first, const CodedRows &into) const = 0;

  // How many rows make a read efficient, and still fit in a cache.
  int64_t rows_per_read() const;

  // Writes the values of `count` rows, in C order, on the calling thread.
  void read_values(int64_t first, int64_t count, float *into) const;

 private:
  const Coding coding_;
};

using Quantized = std::shared_ptr<const QuantizedMatrix>;

// Writes the values of `rows`, in C order.
void dequantize(const Coding &coding, const CodedRows &rows, float *into);

// Returns the matrix whose row i is row `picks[i]` of `matrix`. The caller has checked the picks.
Quantized pick_rows(Quantized matrix, std::vector<int64_t> picks);
Quantized slice_rows(Quantized matrix, int64_t first, int64_t count);

// Returns the matrix that has the rows of all `parts`, or null if their codings differ in more than
// the number of rows. There is at least one part.
Quantized join_rows(std::vector<Quantized> parts);

}  // namespace tw
