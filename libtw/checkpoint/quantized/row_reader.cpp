#include "checkpoint/quantized/row_reader.h"

#include <algorithm>
#include <mutex>

#include "backend/cpu/copy.h"
#include "backend/cpu/thread_pool.h"
#include "core/buffer.h"

namespace tw::quantized {

struct PartCopies::Copy {
  HostBuffer elements;
  std::vector<bool> was_read;  // for each row
  int64_t unread_rows;
};

struct RowReader::State {
  const View layout;
  const std::shared_ptr<Storage> storage;
  const int64_t offset, rows;
  const std::shared_ptr<PartCopies> copies;
  ForkSafeLock mutex{};
  std::weak_ptr<PartCopies::Copy> copy{};
};

void PartCopies::keep(std::shared_ptr<Copy> copy) {
  // A weight has up to three such parts, and each thread may be reading a different weight.
  const auto capacity = static_cast<size_t>(3 * (num_threads() + 2));
  const std::lock_guard lock(mutex_);
  while (copies_.size() >= capacity) copies_.pop_front();
  copies_.push_back(std::move(copy));
}

void PartCopies::drop(const std::shared_ptr<Copy> &copy) {
  const std::lock_guard lock(mutex_);
  std::erase(copies_, copy);
}

RowReader::RowReader(const Leaf &part, int64_t rows, std::shared_ptr<PartCopies> copies)
    : state_(new State{part.layout, part.storage, part.offset, rows, std::move(copies)}) {}

int64_t RowReader::columns() const { return state_->layout.count() / state_->rows; }

int64_t RowReader::row_bytes() const { return state_->layout.byte_count() / state_->rows; }

Bytes RowReader::bytes(int64_t first, int64_t count) const {
  State &part = *state_;
  const int64_t start = first * row_bytes(), size = count * row_bytes();
  if (is_in_c_order(part.layout)) {
    const std::optional<Source> unread = part.storage->unread(part.offset + start, size);
    if (!unread || unread->access() != Access::Sequential)
      return part.storage->read(part.offset + start, size);
  }
  const std::lock_guard lock(part.mutex);
  std::shared_ptr<PartCopies::Copy> copy = part.copy.lock();
  if (!copy) {
    copy = std::make_shared<PartCopies::Copy>(PartCopies::Copy{
        {part.layout.dtype, part.layout.shape}, std::vector<bool>(part.rows), part.rows});
    // Reading the stored bytes first lets the transposition work on whole cache lines.
    Tensor(part.layout, part.storage, part.offset).with_elements([&](const View &stored) {
      tw::copy(stored, copy->elements.view);
    });
    part.copies->keep(copy);
    part.copy = copy;
  }
  for (int64_t row = first; row < first + count; ++row) {
    copy->unread_rows -= !copy->was_read[row];
    copy->was_read[row] = true;
  }
  if (copy->unread_rows == 0) part.copies->drop(copy);
  return copy->elements.memory.slice(start, size);
}

std::vector<float> RowReader::floats(int64_t first, int64_t count) const {
  const Bytes stored = bytes(first, count);
  const Dims shape{count * columns()};
  std::vector<float> values(shape[0]);
  copy(c_order_view(stored.data, state_->layout.dtype, shape),
       c_order_view(reinterpret_cast<std::byte *>(values.data()), TW_FLOAT32, shape), 1);
  return values;
}

Leaf transposed(Leaf part) {
  const int last = part.layout.ndim() - 1;
  std::swap(part.layout.shape[last - 1], part.layout.shape[last]);
  std::swap(part.layout.strides[last - 1], part.layout.strides[last]);
  return part;
}

}  // namespace tw::quantized
