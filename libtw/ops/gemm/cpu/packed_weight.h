// The B of products, packed once into the panels that the micro-kernels read.
#pragma once

#include "core/huge_page_pool.h"
#include "core/quantized.h"
#include "core/view.h"
#include "ops/gemm/shapes.h"
#include "ops/gemm/weights/format.h"

namespace tw::gemm {

// A PackedWeight is immutable once it is in use, and its copies share their memory.
class PackedWeight {
 public:
  // `weight` is one matrix (n, k) or a stack of them (..., n, k), with any strides. `quantize` is
  // TW_INT4 or TW_INT8, which take only one matrix, or 0 to keep the dtype.
  PackedWeight(const View &weight, tw_dtype quantize, const InstructionSet &set, int max_threads);
  // Repacks the codes without rounding them again, and keeps no reference to `weight`. A product
  // with it takes an A of float32, float16 or bfloat16.
  PackedWeight(const QuantizedMatrix &weight, const InstructionSet &set, int max_threads);

  int64_t byte_count() const;
  // Hands the panels to a pool. The weight must not be in use, and must have no copies yet.
  void move_to(HugePagePool &pool);

  // Writes the values of `count` rows of one matrix of codes, float32 or 16 bits, in C order
  // and on the calling thread. The caller has checked the indices. It allocates nothing.
  void read_rows(const int64_t *indices, int64_t count, float *into) const;

  // B (..., k, n), for a product that has `b_is_packed` set. The last two strides are 0.
  const View &view() const { return view_; }
  // Null unless the weight is quantized.
  const quantized::Weight *quantized() const { return quantized_.get(); }

 private:
  View view_;
  Bytes panels_;
  const Kernel *kernel_ = nullptr;  // whose layout the panels have
  std::shared_ptr<quantized::Weight> quantized_;
};

}  // namespace tw::gemm
