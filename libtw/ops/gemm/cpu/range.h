// Runs of rows, columns or depth, and how they are cut.
#pragma once

#include <algorithm>

#include "core/arithmetic.h"

namespace tw::gemm {

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Range &) const = default;

  // Part `index` of `parts` nearly equal ones, in whole `unit`s but for the last. The larger ones
  // are spread among the others, so that runs of parts are nearly equal too.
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
