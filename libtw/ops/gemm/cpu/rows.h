// Brings rows of A to the micro-kernel: in place, transposed, staged, or as patches of images.
#pragma once

#include <optional>

#include "backend/cpu/convert.h"
#include "ops/gemm/cpu/patch_source.h"
#include "ops/gemm/cpu/plan.h"

namespace tw::gemm {

// Rows of the product that are computed together: a run of them, or a list.
struct RowBlock {
  int64_t first, count;
  const int64_t *list = nullptr;

  int64_t operator[](int64_t i) const { return list ? list[i] : first + i; }
};

// Supplies rows of A. Each thread has its own RowSource.
class RowSource {
 public:
  static int64_t scratch_bytes(const Product &product, const Route &route, const Plan &plan);
  RowSource(const Product &product, const Route &route, const Plan &plan, std::byte *scratch);

  // Moves on to a block of the matrix at `a`.
  void start(const std::byte *a, const RowBlock &rows);

  // Points `strip` at its rows, from row `first` of the block. Strips must come in order.
  void point(Strip &strip, int64_t first, Range depth);

  // The correction for each row of the block, if the kernel has a `stage` function.
  const uint32_t *corrections() const { return corrections_; }

 private:
  const std::byte *row_at(int64_t i) const {
    return a_ + product_.gather[rows_[i]] * product_.a.row_stride;
  }
  void stage(int64_t i);
  void transpose(Range rows, Range depth);

  const Product &product_;
  const Kernel &kernel_;
  const ARoute route_;
  const int64_t item_size_;  // of A's elements as the kernel reads them
  std::optional<Converter> convert_;
  std::optional<PatchSource> patches_;
  std::byte *copies_ = nullptr;
  uint32_t *corrections_ = nullptr;
  int64_t copy_stride_ = 0;
  Range transposed_;  // the rows of the block that `copies_` holds

  const std::byte *a_ = nullptr;
  RowBlock rows_{0, 0};
};

}  // namespace tw::gemm
