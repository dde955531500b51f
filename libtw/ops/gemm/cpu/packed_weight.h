// The B of products, packed once into the panels that the micro-kernels read.
#pragma once

#include "core/bytes.h"
#include "core/quantized.h"
#include "core/view.h"
#include "ops/gemm/weights/format.h"

namespace tw::gemm {

// A PackedWeight is immutable, and its copies share their memory.
class PackedWeight {
 public:
  // `weight` is one matrix (n, k) or a stack of them (..., n, k), with any strides. `quantize` is
  // the dtype of a weight format with scales, which takes only one matrix, or 0 to keep the dtype.
  PackedWeight(const View &weight, tw_dtype quantize, const InstructionSet &set, int max_threads);
  // Repacks the codes without rounding them again, and keeps no reference to `weight`. A product
  // with it takes an A of float32, float16 or bfloat16.
  PackedWeight(const QuantizedMatrix &weight, const InstructionSet &set, int max_threads);

  int64_t byte_count() const { return panels_.size + scales_.size; }

  // Writes the values of `count` rows of a weight that was made from a QuantizedMatrix, in C order
  // and on the calling thread. The caller has checked the indices. It allocates nothing.
  void read_rows(const int64_t *indices, int64_t count, float *into) const;

  // B (..., k, n), for a product that has `b_is_packed` set. The last two strides are 0.
  const View &view() const { return view_; }
  // Null unless the weight is quantized.
  const float *column_scales() const { return reinterpret_cast<const float *>(scales_.data); }

 private:
  Bytes quantize(View &rows, int64_t first, const WeightFormat &format) const;

  View view_;
  Bytes panels_, scales_, values_;
};

}  // namespace tw::gemm
