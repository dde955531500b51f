#include "tensor/quantized.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/thread_pool.h"

namespace tw {
namespace {

constexpr int64_t kValueSize = sizeof(float);

class Dequantized final : public Medium {
 public:
  explicit Dequantized(Quantized matrix) : matrix_(std::move(matrix)) {}

  Access access() const override { return Access::Random; }

  Bytes peek(int64_t offset, int64_t size) const override {
    if (size == 0) return allocate(0);
    const int64_t row_size = matrix_->coding().columns * kValueSize,
                  step = matrix_->rows_per_read();
    const int64_t first = offset / row_size, count = ceil_div(offset + size, row_size) - first;
    const Bytes rows = allocate(count * row_size);
    parallel_for(ceil_div(count, step), num_threads(), [&](int64_t task) {
      const int64_t done = task * step;
      matrix_->read_values(first + done, std::min(step, count - done),
                           reinterpret_cast<float *>(rows.data + done * row_size));
    });
    const Bytes wanted = rows.slice(offset - first * row_size, size);
    return wanted.data == rows.data ? wanted : copy_of(wanted.chars());
  }

 private:
  const Quantized matrix_;
};

bool has_values_of(const QuantizedMatrix &matrix, const std::byte *data) {
  const int64_t rows = matrix.coding().rows, columns = matrix.coding().columns;
  const int64_t step = std::min(rows, matrix.rows_per_read());
  std::vector<float> values(step * columns);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    matrix.read_values(first, count, values.data());
    const std::byte *const held = data + first * columns * kValueSize;
    if (std::memcmp(values.data(), held, count * columns * kValueSize) != 0) return false;
  }
  return true;
}

}  // namespace

std::shared_ptr<Storage> storage_of(Quantized matrix) {
  const int64_t size = matrix->coding().rows * matrix->coding().columns * kValueSize;
  return std::make_shared<Storage>(Source(std::make_shared<Dequantized>(matrix), size), matrix);
}

Quantized codes_of(const Tensor &tensor) {
  const Quantized &whole = tensor.storage()->codes();
  const View &layout = tensor.layout();
  if (!whole || layout.dtype != TW_FLOAT32 || layout.ndim() == 0 || layout.count() == 0) return {};
  const int64_t columns = whole->coding().columns, row_size = columns * kValueSize;
  if (layout.shape.back() != columns || !is_in_c_order(layout) || tensor.offset() % row_size != 0) {
    return {};
  }
  Quantized rows = slice_rows(whole, tensor.offset() / row_size, layout.count() / columns);
  // Whoever has the values' address may have written to them.
  if (!tensor.storage()->exposed_data()) return rows;
  const std::byte *const data = tensor.data();
  return tensor.with_label([&] { return has_values_of(*rows, data); }) ? rows : nullptr;
}

}  // namespace tw
