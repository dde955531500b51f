// A layer whose weights are packed once.
#pragma once

#include "core/bytes.h"
#include "ops/gemm/cpu/gemm.h"
#include "ops/gemm/cpu/packed_weight.h"

namespace tw::gemm {

// A Linear is immutable, and so thread-safe.
class Linear {
 public:
  // `quantize` is TW_INT4, TW_INT8, or 0 to keep the weight's dtype.
  Linear(const View &weight, const std::optional<View> &bias, tw_dtype quantize,
         const Settings &settings);
  // The layer's weight() is then float32.
  Linear(const QuantizedMatrix &weight, const std::optional<View> &bias, const Settings &settings);

  // The original weight's dtype and shape. The view has no data.
  const View &weight() const { return weight_; }

  void apply(View x, View y, const IndexViews &indices, int max_threads) const;

 private:
  void copy_bias(const std::optional<View> &bias);

  Settings settings_;
  View weight_;
  PackedWeight packed_;
  Bytes bias_;
};

}  // namespace tw::gemm
