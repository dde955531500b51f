#include "ops/gemm/cpu/indexed_rows.h"

#include <unordered_map>

#include "backend/cpu/convert.h"
#include "backend/cpu/copy.h"

namespace tw::gemm {
namespace {

// Copies single rows. Contiguous rows bypass copy(), whose planning would cost more than the copy.
class RowCopier {
 public:
  RowCopier(const View &from, const View &to)
      : from_(from), to_(to), convert_(from.dtype, to.dtype) {}

  void operator()(int64_t from_row, int64_t to_row) const {
    if (from_.strides[1] == 1 && to_.strides[1] == 1) {
      convert_(start(from_, from_row), start(to_, to_row), from_.shape[1]);
    } else {
      copy(row_of(from_, from_row), row_of(to_, to_row));
    }
  }

 private:
  static std::byte *start(const View &matrix, int64_t row) {
    return matrix.data + row * matrix.strides[0] * matrix.item_size();
  }
  static View row_of(const View &matrix, int64_t row) {
    return {start(matrix, row), matrix.dtype, {matrix.shape[1]}, {matrix.strides[1]}};
  }

  const View &from_, &to_;
  const Converter convert_;
};

}  // namespace

IndexedRows::IndexedRows(View &matrix, Indices &indices, tw_dtype dtype) : original_(matrix) {
  std::unordered_map<int64_t, int64_t> places(indices.count);
  // The extra element keeps data() from being null when there are no indices.
  renumbered_.reserve(indices.count + 1);
  for (int64_t i = 0; i < indices.count; ++i) {
    const auto [place, is_new] = places.try_emplace(indices[i], std::ssize(sources_));
    if (is_new) sources_.push_back(indices[i]);
    renumbered_.push_back(place->second);
  }
  copy_ = HostBuffer(dtype, {std::ssize(sources_), matrix.shape[1]});
  matrix = copy_.view;
  const RowCopier copy_row(original_, matrix);
  for (int64_t i = 0; i < matrix.shape[0] && matrix.count() > 0; ++i) copy_row(sources_[i], i);
  indices.rows = renumbered_.data();
}

void IndexedRows::write_back() const {
  const RowCopier copy_row(copy_.view, original_);
  for (int64_t i = 0; i < std::ssize(sources_); ++i) copy_row(i, sources_[i]);
}

}  // namespace tw::gemm
