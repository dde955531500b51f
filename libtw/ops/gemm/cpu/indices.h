// The rows that a product gathers from A and scatters to in C.
#pragma once

#include <array>
#include <optional>

#include "backend/cpu/scratch.h"
#include "ops/gemm/cpu/range.h"
#include "ops/gemm/shapes.h"

namespace tw::gemm {

// A row of an operand for each row of the product. Without `rows`, it is the same one.
struct Indices {
  const int64_t *rows = nullptr;
  int64_t count = 0;

  explicit operator bool() const { return rows != nullptr; }
  int64_t operator[](int64_t row) const { return rows ? rows[row] : row; }
};

// Checked copies, which neither C nor another thread can change while they are in use.
class CheckedIndices {
 public:
  // product_rows() has accepted `views`, and `c` is a matrix.
  CheckedIndices(const IndexViews &views, const View &a, const View &c);

  Indices gather, scatter;

 private:
  std::optional<ThreadScratch> memory_;
};

// Cuts the rows of C into runs that about equally many indices point to, judging by a sample.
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
