#include "checkpoint/tensors/sparse.h"

#include <algorithm>
#include <cstring>

#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/expansion.h"
#include "core/minifloat.h"

namespace tw {
namespace {

constexpr SparseLayout kLayouts[] = {{"sparse_coo", false, false, false},
                                     {"sparse_csr", true, false, false},
                                     {"sparse_csc", true, true, false},
                                     {"sparse_bsr", true, false, true},
                                     {"sparse_bsc", true, true, true}};

// Adds `count` numbers from `terms` to `sums`. Entries with the same index are summed, as in torch.
using AddRun = void (*)(std::byte *sums, const std::byte *terms, int64_t count);

template <class T>
void add_run(std::byte *sums, const std::byte *terms, int64_t count) {
  auto *to = reinterpret_cast<T *>(sums);
  const auto *from = reinterpret_cast<const T *>(terms);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_arithmetic_v<T>) {
      to[i] = static_cast<T>(to[i] + from[i]);
    } else {
      to[i] = T::nearest(to[i].widened() + from[i].widened());
    }
  }
}

void or_run(std::byte *sums, const std::byte *terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] |= terms[i];
}

// Returns null for the dtypes that torch can't add either.
AddRun adder_for(tw_dtype dtype) {
  switch (info(dtype).component) {
    case TW_BOOL: return or_run;
    case TW_INT8:
    case TW_UINT8: return add_run<uint8_t>;
    case TW_INT16:
    case TW_UINT16: return add_run<uint16_t>;
    case TW_INT32:
    case TW_UINT32: return add_run<uint32_t>;
    case TW_INT64:
    case TW_UINT64: return add_run<uint64_t>;
    case TW_FLOAT16: return add_run<Float16>;
    case TW_BFLOAT16: return add_run<BFloat16>;
    case TW_FLOAT32: return add_run<float>;
    case TW_FLOAT64: return add_run<double>;
    default: return nullptr;
  }
}

// Scatters the values into a tensor of zeros. Each call adds one run, which covers the dense
// dimensions.
class Scatter {
 public:
  Scatter(const View &dense, const Leaf &values, int sparse_dims)
      : dense_(dense),
        values_(values.tensor().converted(dense.dtype)),
        next_(values_.data()),
        add_(adder_for(dense.dtype)) {
    std::memset(dense.data, 0, static_cast<size_t>(dense.byte_count()));
    run_bytes_ = dense.item_size();
    for (int dim = sparse_dims; dim < dense.ndim(); ++dim) run_bytes_ *= dense.shape[dim];
  }

  // `position` is measured in runs.
  void add_next(int64_t position) {
    add_(dense_.data + position * run_bytes_, next_,
         run_bytes_ / info(info(dense_.dtype).component).size);
    next_ += run_bytes_;
  }

 private:
  const View &dense_;
  const Tensor values_;
  const std::byte *next_;
  const AddRun add_;
  int64_t run_bytes_;
};

class Indices {
 public:
  explicit Indices(const Leaf &stored)
      : tensor_(stored.tensor().converted(TW_INT64)),
        data_(reinterpret_cast<const int64_t *>(tensor_.data())) {}

  // Returns index number `at`, after checking that it lies in [low, high].
  int64_t within(int64_t at, int64_t low, int64_t high) const {
    if (data_[at] < low || data_[at] > high)
      fail_damaged("a sparse tensor has the index ", data_[at], ", which is out of bounds");
    return data_[at];
  }

 private:
  const Tensor tensor_;
  const int64_t *const data_;
};

Dims part_of(const Dims &dims, int begin, int end) {
  return Dims(dims.span().subspan(begin, end - begin));
}

// The indices are (sparse dimensions, entries), and the values (entries, dense dimensions...).
std::function<void(const View &)> coordinate_filler(const Dims &shape, const Leaf &indices,
                                                    const Leaf &values) {
  const Dims &counts = indices.layout.shape;
  if (counts.size() != 2 || counts[0] > shape.size()) return nullptr;
  const int sparse_dims = static_cast<int>(counts[0]);
  const int64_t entries = counts[1];
  Dims expected = part_of(shape, sparse_dims, shape.size());
  expected.insert(0, entries);
  if (values.layout.shape != expected) return nullptr;
  return [=](const View &dense) {
    const Indices index(indices);
    Scatter scatter(dense, values, sparse_dims);
    for (int64_t entry = 0; entry < entries && dense.count() > 0; ++entry) {
      int64_t position = 0;
      for (int dim = 0; dim < sparse_dims; ++dim) {
        position = position * shape[dim] + index.within(dim * entries + entry, 0, shape[dim] - 1);
      }
      scatter.add_next(position);
    }
  };
}

// The shape is (batch..., rows, columns, dense...). The compressed indices are (batch..., lines +
// 1), the plain ones (batch..., entries), and the values (batch..., entries, [block,] dense...).
std::function<void(const View &)> compressed_filler(const SparseLayout &layout, const Dims &shape,
                                                    const Leaf &compressed, const Leaf &plain,
                                                    const Leaf &values) {
  const Dims &value_shape = values.layout.shape;
  const int batch_dims = compressed.layout.ndim() - 1;
  if (batch_dims < 0 || batch_dims + 2 > shape.size() ||
      value_shape.size() != shape.size() + (layout.blocked ? 1 : -1))
    return nullptr;
  const int64_t rows = shape[batch_dims], columns = shape[batch_dims + 1],
                entries = value_shape[batch_dims];
  const int64_t height = layout.blocked ? value_shape[batch_dims + 1] : 1,
                width = layout.blocked ? value_shape[batch_dims + 2] : 1;
  if (height < 1 || width < 1 || rows % height != 0 || columns % width != 0) return nullptr;
  const int64_t lines = layout.by_column ? columns / width : rows / height;
  const int64_t across = layout.by_column ? rows / height : columns / width;

  const auto batched = [&](Dims rest) {
    for (int dim = 0; dim < batch_dims; ++dim) rest.insert(dim, shape[dim]);
    return rest;
  };
  Dims entry_shape = layout.blocked ? Dims{entries, height, width} : Dims{entries};
  for (int dim = batch_dims + 2; dim < shape.size(); ++dim) entry_shape.push_back(shape[dim]);
  if (compressed.layout.shape != batched({lines + 1}) || plain.layout.shape != batched({entries}) ||
      value_shape != batched(entry_shape))
    return nullptr;

  return [=, by_column = layout.by_column](const View &dense) {
    const Indices starts(compressed), index(plain);
    Scatter scatter(dense, values, batch_dims + 2);
    const int64_t batches = dense.count() == 0 ? 0 : compressed.layout.count() / (lines + 1);
    for (int64_t batch = 0; batch < batches; ++batch) {
      int64_t entry = starts.within(batch * (lines + 1), 0, 0);
      for (int64_t line = 0; line < lines; ++line) {
        const int64_t end = starts.within(batch * (lines + 1) + line + 1,
                                          line + 1 == lines ? entries : entry, entries);
        for (; entry < end; ++entry) {
          const int64_t other = index.within(batch * entries + entry, 0, across - 1);
          const int64_t top = batch * rows + (by_column ? other : line) * height,
                        left = (by_column ? line : other) * width;
          for (int64_t i = 0; i < height * width; ++i)
            scatter.add_next((top + i / width) * columns + left + i % width);
        }
      }
    }
  };
}

}  // namespace

const SparseLayout *sparse_layout(std::string_view name) {
  const auto found = std::ranges::find_if(
      kLayouts, [&](const SparseLayout &layout) { return name == concat("torch.", layout.name); });
  return found == std::end(kLayouts) ? nullptr : found;
}

Leaf densified(const SparseLayout &layout, const Dims &shape, std::span<const Leaf *const> parts,
               const Document &document) {
  const Leaf &values = *parts.back();
  const View dense = c_order_view(nullptr, values.layout.dtype, shape);
  auto fill = layout.compressed ? compressed_filler(layout, shape, *parts[0], *parts[1], values)
                                : coordinate_filler(shape, *parts[0], values);
  const auto is_index = [](const Leaf *part) {
    return part->layout.dtype == TW_INT64 || part->layout.dtype == TW_INT32;
  };
  if (!fill || !std::ranges::all_of(parts.first(parts.size() - 1), is_index)) {
    fail_damaged("the indices and the values of a sparse tensor don't fit its shape, ", shape);
  }
  if (!adder_for(dense.dtype)) {
    return Leaf::unreadable(dense.dtype, shape,
                            "it is sparse, in a dtype that can't be summed; save it as float32");
  }
  if (const auto refused = document.past_expansion_limit(dense, values.layout.byte_count())) {
    return Leaf::unreadable(
        dense.dtype, shape,
        concat(refused->problem, "; tw.load with framework=\"torch\" keeps it sparse"),
        TW_ERR_LIMIT);
  }
  Leaf leaf = Leaf::computed(dense.dtype, shape, std::move(fill));
  const int64_t stored = values.layout.count() - implied_elements(values);
  leaf.computed_implied = std::max<int64_t>(dense.count() - stored, 0);
  return leaf;
}

}  // namespace tw
