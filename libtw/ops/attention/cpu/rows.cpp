#include "ops/attention/cpu/rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cpu/convert.h"

namespace tw::attention {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The rows of an operand for one batch, where a size of 1 repeats.
class RowsOf {
 public:
  RowsOf(const View *view, int64_t batch) {
    if (!view) return;
    const auto stride = [&](int dim) {
      return view->shape[dim] == 1 ? 0 : view->strides[dim] * view->item_size();
    };
    data_ = view->data + batch * stride(0);
    head_stride_ = stride(1);
    row_stride_ = stride(2);
  }

  // Returns null for an absent operand.
  std::byte *at(int64_t head, int64_t row) const {
    return data_ + head * head_stride_ + row * row_stride_;
  }
  int64_t integer_at(int64_t head, int64_t row, int64_t otherwise) const {
    return data_ ? *reinterpret_cast<const int64_t *>(at(head, row)) : otherwise;
  }
  int64_t row_stride() const { return row_stride_; }

 private:
  std::byte *data_ = nullptr;
  int64_t head_stride_ = 0, row_stride_ = 0;
};

bool sees_the_same(const Row &a, const Row &b) {
  return a.mask == b.mask && a.bias == b.bias && a.begin == b.begin && a.end == b.end;
}

// Whether `count` elements, of which there is at least one, all have the same bits.
template <class T>
bool are_alike(const T *first, int64_t count) {
  return std::memcmp(first, first + 1, static_cast<size_t>(count - 1) * sizeof(T)) == 0;
}

// Removes from both ends of the range the keys that are hidden, or have a bias of at most `low`.
template <class T>
void trim(Row &row, double low) {
  constexpr int64_t kRun = 256;
  const auto *const bias = reinterpret_cast<const T *>(row.bias);
  const auto are_weightless = [&](int64_t key, int64_t count) {
    if (row.end - row.begin < count) return false;
    return (row.mask && row.mask[key] == std::byte{0} &&
            (count == 1 || are_alike(row.mask + key, count))) ||
           (bias && bias[key] <= low && (count == 1 || are_alike(bias + key, count)));
  };
  // Most of a static cache may be unused, so long runs go first.
  for (const int64_t count : {kRun, kRun / 16, int64_t{1}}) {
    while (are_weightless(row.begin, count)) row.begin += count;
    while (are_weightless(row.end - count, count)) row.end -= count;
  }
}

template <class T>
void narrow_one(Row &row) {
  const auto *const bias = reinterpret_cast<const T *>(row.bias);
  // Keys with the lowest float for a bias have weight only if there are no others.
  const Row given = row;
  trim<T>(row, kAbsorbingTerm);
  if (bias && row.begin == row.end) trim<T>(row = given, -kInfinity);
  const auto count = static_cast<size_t>(row.end - row.begin);
  if (count == 0) {
    row.begin = row.end = 0;
    return;
  }
  if (row.mask && !std::memchr(row.mask + row.begin, 0, count)) row.mask = nullptr;
  if (bias && bias[row.begin] == 0 && are_alike(bias + row.begin, row.end - row.begin)) {
    row.bias = nullptr;
  }
}

// The hidden keys of one row. They have weight only if the row sees next to nothing, so this class
// needn't be fast.
template <class T>
class HiddenKeys {
 public:
  HiddenKeys(const Row &given, const Matrix &values, const Scoring &scoring)
      : given_(given), values_(values), scoring_(scoring) {
    for (int64_t key = 0; key < values.rows; ++key) {
      peak_ = std::max(peak_, score_of(key));
      are_all_alike_ &= score_of(key) == static_cast<T>(scoring.hidden_score);
    }
  }

  // Whether every key is hidden, and has the hidden score itself.
  bool are_all_alike() const { return are_all_alike_; }

  void merge_into(Row &row) const {
    constexpr int64_t kChunk = 128;
    const Converter widen(values_.dtype, TW_FLOAT64);
    const Row before = row;
    for (int64_t column = 0; column < values_.columns; column += kChunk) {
      const int64_t width = std::min(kChunk, values_.columns - column);
      double value[kChunk], sums[kChunk] = {}, total = 0;
      for (int64_t key = 0; key < values_.rows; ++key) {
        if (score_of(key) == -kInfinity) continue;
        const double weight = std::exp(score_of(key) - peak_);
        widen(values_.data + key * values_.stride + column * info(values_.dtype).size,
              reinterpret_cast<std::byte *>(value), width);
        for (int64_t i = 0; i < width; ++i) sums[i] += weight * value[i];
        total += weight;
      }
      T mean[kChunk];
      for (int64_t i = 0; i < width; ++i) mean[i] = static_cast<T>(sums[i] / total);
      Row part = before;
      part.out += column * sizeof(T);
      merge(part, mean, peak_, total, width);
      row.total = part.total;
    }
  }

 private:
  // Gives -infinity for a visible key.
  double score_of(int64_t key) const {
    const bool is_inside = given_.begin <= key && key < given_.end;
    if (is_inside && (!given_.mask || given_.mask[key] != std::byte{0})) return -kInfinity;
    const auto *const bias = reinterpret_cast<const T *>(given_.bias);
    return static_cast<T>(scoring_.hidden_score) + (bias && scoring_.biases_hidden ? bias[key] : 0);
  }

  const Row &given_;
  const Matrix values_;
  const Scoring &scoring_;
  double peak_ = -kInfinity;
  bool are_all_alike_ = true;
};

}  // namespace

template <class T>
Group<T>::Group(const Operands &operands, int64_t index)
    : operands_(operands),
      batch_(index / operands.k.shape[1]),
      group_(index % operands.k.shape[1]),
      heads_(operands.q.shape[1] / operands.k.shape[1]) {}

template <class T>
Matrix Group<T>::matrix_of(const View &view) const {
  if (view.count() == 0) return {nullptr, view.dtype, view.shape[2], view.shape[3], 0};
  const RowsOf rows(&view, batch_);
  return {rows.at(group_, 0), view.dtype, view.shape[2], view.shape[3], rows.row_stride()};
}

template <class T>
Matrix Group<T>::rows_in(const View &view, int64_t first, int64_t count) const {
  if (view.shape[3] == 0 || (heads_ > 1 && view.strides[1] != view.shape[3])) return {};
  const RowsOf rows(&view, batch_);
  return {rows.at(group_ * heads_, first / heads_), view.dtype, ceil_div(count, heads_),
          heads_ * view.shape[3], rows.row_stride()};
}

template <class T>
void Group<T>::describe(int64_t first, std::span<Row> rows) const {
  const RowsOf q(&operands_.q, batch_), out(&operands_.out, batch_);
  const RowsOf mask(operands_.mask, batch_), bias(operands_.bias, batch_);
  const RowsOf begin(operands_.begin, batch_), end(operands_.end, batch_);
  const int64_t keys = operands_.k.shape[2];
  int64_t query = first / heads_, member = first % heads_;
  for (Row &row : rows) {
    const int64_t head = group_ * heads_ + member;
    row.query = q.at(head, query);
    row.mask = mask.at(head, query);
    row.bias = bias.at(head, query);
    row.begin = std::max<int64_t>(begin.integer_at(head, query, 0), 0);
    row.end = std::min(end.integer_at(head, query, keys), keys);
    if (row.end <= row.begin) row.begin = row.end = 0;
    row.out = out.at(head, query);
    if (++member == heads_) member = 0, ++query;
  }
}

template <class T>
void Group<T>::complete(int64_t first, std::span<Row> rows, const Scoring &scoring) const {
  // A key that scores this much below the peak has a weight of 0 in T.
  constexpr double kNegligible = sizeof(T) == 4 ? 104 : 746;
  const int64_t size = operands_.v.shape[3], keys = operands_.k.shape[2];
  const T unweighted = scoring.zeroes_masked || keys == 0 ? 0 : std::numeric_limits<T>::quiet_NaN();
  const std::byte *mean_of_all = nullptr;
  for (Row &row : rows) {
    if (scoring.hidden_score != -kInfinity && row.peak - scoring.hidden_score < kNegligible) {
      Row given;
      describe(first + (&row - rows.data()), {&given, 1});
      const HiddenKeys<T> hidden(given, values(), scoring);
      if (hidden.are_all_alike() && mean_of_all) {
        std::memcpy(row.out, mean_of_all, size * sizeof(T));
        continue;
      }
      hidden.merge_into(row);
      if (hidden.are_all_alike() && row.total != 0) mean_of_all = row.out;
    }
    if (row.total == 0) std::fill_n(reinterpret_cast<T *>(row.out), size, unweighted);
  }
}

template <class T>
void narrow(std::span<Row> rows) {
  if (!rows[0].mask && !rows[0].bias) return;
  Row given = rows[0];
  narrow_one<T>(rows[0]);
  for (size_t i = 1; i < rows.size(); ++i) {
    Row &row = rows[i];
    if (sees_the_same(row, given)) {
      const Row &last = rows[i - 1];
      row = {row.query, last.mask, last.bias, last.begin, last.end, row.out, 0, 0};
    } else {
      given = row;
      narrow_one<T>(row);
    }
  }
}

template <class T>
void merge(Row &row, const T *mean, double peak, double total, int64_t size) {
  if (total == 0) return;
  T *const out = reinterpret_cast<T *>(row.out);
  if (row.total == 0) {
    std::copy_n(mean, size, out);
    row.peak = peak;
    row.total = total;
    return;
  }
  const double joint_peak = std::max(row.peak, peak);
  const double ours = row.total * std::exp(row.peak - joint_peak);
  const double theirs = total * std::exp(peak - joint_peak);
  row.peak = joint_peak;
  row.total = ours + theirs;
  const T our_share = static_cast<T>(ours / row.total);
  const T their_share = static_cast<T>(theirs / row.total);
  for (int64_t i = 0; i < size; ++i) out[i] = out[i] * our_share + mean[i] * their_share;
}

template class Group<float>;
template class Group<double>;
template void narrow<float>(std::span<Row>);
template void narrow<double>(std::span<Row>);
template void merge(Row &, const float *, double, double, int64_t);
template void merge(Row &, const double *, double, double, int64_t);

}  // namespace tw::attention
