#include "model/state.h"

#include <algorithm>
#include <cstring>

#include "core/os/zeros.h"

namespace tw::model {
namespace {

// A smaller buffer isn't worth a mapping of its own, of which a process has a limited number.
constexpr int64_t kLeastMappedBytes = 128 << 10;

Bytes allocate_zeros(int64_t size) {
  if (size >= kLeastMappedBytes) return os::map_zeros(size);
  Bytes zeros = allocate(size);
  std::fill_n(zeros.data, size, std::byte{0});
  return zeros;
}

int64_t *record_in(const Bytes &memory) { return reinterpret_cast<int64_t *>(memory.data); }

// Calls `visit(offset, count)` for each run of bytes of the positions from `begin` up to `end`.
template <class Visit>
void for_each_block(const BufferLayout &layout, int64_t begin, int64_t end, const Visit &visit) {
  const int64_t each = layout.position_bytes;
  for (int64_t block = 0; begin < end && block < layout.size; block += layout.capacity * each) {
    visit(block + begin * each, static_cast<size_t>((end - begin) * each));
  }
}

}  // namespace

BufferLayout::BufferLayout(const Tensor &initial, std::optional<CacheWrites> writes)
    : size(initial.layout().byte_count()), position_bytes(size) {
  const std::byte *data = initial.data();
  if (size > 0 && (*data != std::byte{0} || std::memcmp(data, data + 1, size - 1) != 0)) {
    unless_zeros = initial;
  } else if (writes && size > 0) {
    const Dims &shape = initial.layout().shape;
    record = writes->record;
    capacity = shape[writes->dim];
    for (int dim = 0; dim <= writes->dim; ++dim) position_bytes /= shape[dim];
  }
}

Buffers::Buffers(std::span<const BufferLayout> layouts) : layouts_(layouts) {
  allocate_all();
  reset();
}

Buffers::Buffers(const Buffers &other) : layouts_(other.layouts_), is_torn_(other.is_torn_) {
  allocate_all();
  filled_ = other.filled_;
  for (size_t i = 0; i < layouts_.size(); ++i) {
    for_each_block(layouts_[i], 0, filled_[i], [&](int64_t offset, size_t count) {
      std::memcpy(memory_[i].data + offset, other.memory_[i].data + offset, count);
    });
  }
}

// A buffer that is no cache counts as a single position, which is always filled.
void Buffers::allocate_all() {
  for (const BufferLayout &layout : layouts_) {
    memory_.push_back(layout.record ? allocate_zeros(layout.size) : allocate(layout.size));
    filled_.push_back(layout.record ? 0 : 1);
  }
}

void Buffers::reset() {
  for (size_t i = 0; i < layouts_.size(); ++i) {
    const BufferLayout &layout = layouts_[i];
    if (layout.unless_zeros) {
      std::copy_n(layout.unless_zeros->data(), layout.size, memory_[i].data);
    } else {
      clear(i, {0, filled_[i]});
    }
    if (layout.record) filled_[i] = 0;
  }
  is_torn_ = false;
}

std::span<const Bytes> Buffers::begin_run() {
  if (is_torn_) {
    fail(TW_ERR_ARGUMENT,
         "an earlier run was cancelled or failed after it had changed part of the model's state, "
         "so the model must be reset");
  }
  for (size_t i = 0; i < layouts_.size(); ++i) {
    if (layouts_[i].is_record) *record_in(memory_[i]) = -1;
  }
  return memory_;
}

void Buffers::end_run() {
  for (size_t i = 0; i < layouts_.size(); ++i) {
    if (layouts_[i].record) filled_[i] = std::max(filled_[i], written(layouts_[i]).end);
  }
}

void Buffers::abandon_run(std::span<const uint8_t> is_changed) {
  for (size_t i = 0; i < layouts_.size(); ++i) {
    const BufferLayout &layout = layouts_[i];
    if (!is_changed[i] || layout.is_record) continue;
    const Range range = layout.record ? written(layout) : Range{0, 1};
    if (range.begin >= filled_[i]) {
      clear(i, range);
    } else {
      filled_[i] = std::max(filled_[i], range.end);
      is_torn_ = true;
    }
  }
}

Buffers::Range Buffers::written(const BufferLayout &cache) const {
  const int64_t *const record = record_in(memory_[*cache.record]);
  if (record[0] < 0) return {0, cache.capacity};
  return {record[0], std::min(record[1], cache.capacity - 1) + 1};
}

void Buffers::clear(size_t buffer, Range positions) {
  for_each_block(
      layouts_[buffer], positions.begin, positions.end,
      [&](int64_t offset, size_t count) { std::memset(memory_[buffer].data + offset, 0, count); });
}

}  // namespace tw::model
