// A layer whose weights are packed once.
#pragma once

#include "core/bytes.h"
#include "gemm/operands.h"

namespace tw::gemm {

// Immutable, and so thread-safe.
class Linear {
 public:
  Linear(const View &weight, const std::optional<View> &bias, const Settings &settings);

  void apply(View x, View y, int max_threads) const;

 private:
  template <class T>
  void pack(const View &weight, int max_threads);

  Settings settings_;
  View weight_;  // as it was given, for its dtype and shape
  tw_dtype sum_dtype_;
  Bytes panels_, bias_;
};

}  // namespace tw::gemm
