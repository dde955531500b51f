#include "ops/gemm/cpu/indices.h"

#include <algorithm>

#include "backend/cpu/copy.h"

namespace tw::gemm {
namespace {

Indices copy_checked(const View &view, std::string_view role, const View &operand,
                     std::string_view operand_role, std::byte *copied) {
  check_readable(view, role);
  const int64_t count = view.shape[0];
  copy(view, c_order_view(copied, view.dtype == TW_UINT64 ? TW_UINT64 : TW_INT64, view.shape));

  // Read as unsigned, a negative index is too large, so one comparison checks both bounds.
  const auto *const rows = reinterpret_cast<const uint64_t *>(copied);
  const auto limit = static_cast<uint64_t>(operand.shape[0]);
  for (int64_t i = 0; i < count; ++i) {
    if (rows[i] >= limit) {
      fail(TW_ERR_INDEX, role, "[", i, "] is ",
           view.dtype == TW_UINT64 ? concat(rows[i]) : concat(static_cast<int64_t>(rows[i])),
           ", which is not a row of ", operand_role, ", ", operand);
    }
  }
  return {reinterpret_cast<const int64_t *>(copied), count};
}

}  // namespace

CheckedIndices::CheckedIndices(const IndexViews &views, const View &a, const View &c) {
  if (!views) return;
  // An empty list of indices still needs a non-null address.
  const int64_t count =
      std::max<int64_t>((views.gather ? views.gather : views.scatter)->count(), 1);
  const int64_t bytes = count * int64_t{sizeof(int64_t)};
  std::byte *const memory = memory_
                                .emplace(ThreadScratch::Purpose::Indices,
                                         views.gather && views.scatter ? 2 * bytes : bytes)
                                .data();
  if (views.gather) gather = copy_checked(*views.gather, "gather", a, "the input", memory);
  if (views.scatter) {
    scatter =
        copy_checked(*views.scatter, "scatter", c, "the output", memory + (gather ? bytes : 0));
  }
}

Destinations::Destinations(const Indices &scatter, int64_t parts)
    : parts_(parts), size_(scatter && parts > 1 ? std::min(32 * parts, kMostSamples) : 0) {
  // Sampling in steps of the golden ratio avoids aliasing with any period in the indices.
  uint32_t fraction = 0;
  for (int64_t i = 0; i < size_; ++i, fraction += 0x9E3779B9) {
    sample_[i] =
        scatter[static_cast<int64_t>(0x1p-32 * fraction * static_cast<double>(scatter.count))];
  }
  std::sort(sample_.begin(), sample_.begin() + size_);
}

Range Destinations::part(int64_t index) const {
  const auto edge = [&](int64_t i) {
    return i == 0 ? 0 : i == parts_ ? INT64_MAX : sample_[i * size_ / parts_];
  };
  return {edge(index), edge(index + 1)};
}

}  // namespace tw::gemm
