// A quantized weight, repacked into the panels that the micro-kernels read.
#pragma once

#include "core/huge_page_pool.h"
#include "ops/gemm/cpu/quantized/layout.h"

namespace tw::gemm::quantized {

class Weight {
 public:
  Weight(const QuantizedMatrix &matrix, const InstructionSet &set, int max_threads);

  const Layout &layout() const { return layout_; }
  const std::vector<int32_t> &order() const { return order_; }  // as in Coding
  int64_t byte_count() const { return panels_.size + factors_.size; }
  void move_to(HugePagePool &pool) { pool.take(panels_); }

  int64_t panel_bytes() const { return panel_bytes_; }
  const std::byte *panel(int64_t index) const { return panels_.data + index * panel_bytes_; }
  // The scales and offsets of each of the weight's rows are stored divided by a power of two, which
  // brings them into float16's range. These are the powers, for whole panels.
  const float *factors() const { return reinterpret_cast<const float *>(factors_.data); }

  // Writes the values of one of the weight's rows, as dequantize() would.
  void read_row(int64_t row, float *into) const;

 private:
  unsigned pack(const QuantizedMatrix &matrix, int threads);

  Layout layout_;
  const std::vector<int32_t> order_;
  const float zero_;
  int64_t panel_bytes_ = 0;
  Bytes panels_, factors_;
};

}  // namespace tw::gemm::quantized
