// The rows that a product gathers from A and scatters to in C.
#pragma once

#include <array>
#include <optional>

#include "backend/cpu/scratch.h"
#include "ops/gemm/cpu/range.h"
#include "ops/gemm/shapes.h"

namespace tw::gemm {

// Maps each row of the product to a row of an operand. If `rows` is null, the map is the identity.
struct Indices {
  const int64_t *rows = nullptr;
  int64_t count = 0;

  explicit operator bool() const { return rows != nullptr; }
  int64_t operator[](int64_t row) const { return rows ? rows[row] : row; }
};

// Bounds-checked copies of the indices. Being copies, they can't be changed by writes to C or by
// another thread while they are in use.
class CheckedIndices {
 public:
  // `views` must have passed product_rows(), and `c` must be a matrix.
  CheckedIndices(const IndexViews &views, const View &a, const View &c);

  Indices gather, scatter;

 private:
  std::optional<ThreadScratch> memory_;
};

// Partitions the rows of C into ranges that receive about equally many scatter indices, estimated
// from a sample.
class Destinations {
 public:
  Destinations(const Indices &scatter, int64_t parts);
  Range part(int64_t index) const;

 private:
  static constexpr int64_t kMostSamples = 2048;

  int64_t parts_, size_;
  std::array<int64_t, kMostSamples> sample_;
};

}  // namespace tw::gemm
