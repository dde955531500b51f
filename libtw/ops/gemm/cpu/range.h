// Ranges of rows, columns or K, and how they are partitioned.
#pragma once

#include <algorithm>

#include "core/arithmetic.h"

namespace tw::gemm {

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Range &) const = default;

  // Returns part `index` of `parts` nearly equal parts. Every part but the last is a multiple of
  // `unit`. The larger parts are spread among the smaller, so that equally long runs of consecutive
  // parts are nearly equal too.
  Range part(int64_t index, int64_t parts, int64_t unit) const {
    if (parts == 1) return *this;
    const int64_t units = ceil_div(size(), unit);
    const auto edge = [&](int64_t i) {
      return std::min(begin + (i * (units / parts) + i * (units % parts) / parts) * unit, end);
    };
    return {edge(index), edge(index + 1)};
  }
};

}  // namespace tw::gemm
