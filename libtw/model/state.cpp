#include "model/state.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"
#include "core/os/os.h"
#include "core/os/zeros.h"

namespace tw::model {
namespace {

constexpr int64_t kCacheLine = 64;
// Attention reads huge pages about a fifth faster. The caches move to huge pages once they hold
// this many bytes, if they then take at most kMostWaste times the memory that they fill.
constexpr int64_t kLeastHugeBytes = 8 << 20, kMostWaste = 4;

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

// A buffer that is no cache counts as a single position, which is always filled.
Buffers::Buffers(std::span<const BufferLayout> layouts) : layouts_(layouts) {
  for (const BufferLayout &layout : layouts) filled_.push_back(layout.record ? 0 : 1);
  allocate_all();
  reset();
}

Buffers::Buffers(const Buffers &other)
    : layouts_(other.layouts_),
      filled_(other.filled_),
      has_huge_pages_(other.suits_huge_pages()),
      is_torn_(other.is_torn_) {
  allocate_all();
  for (size_t i = 0; i < layouts_.size(); ++i) {
    for_each_block(layouts_[i], 0, filled_[i], [&](int64_t offset, size_t count) {
      std::memcpy(memory_[i].data + offset, other.memory_[i].data + offset, count);
    });
  }
}

void Buffers::allocate_all() {
  int64_t total = 0;
  for (const BufferLayout &layout : layouts_) {
    if (layout.record) total += round_up(layout.size, kCacheLine);
  }
  const Bytes caches = total > 0 ? os::map_zeros(total, has_huge_pages_) : Bytes();
  for (int64_t offset = 0; const BufferLayout &layout : layouts_) {
    memory_.push_back(layout.record ? caches.slice(offset, layout.size) : allocate(layout.size));
    if (layout.record) offset += round_up(layout.size, kCacheLine);
  }
}

bool Buffers::suits_huge_pages() const {
  int64_t filled = 0, taken = 0;
  for (size_t i = 0; i < layouts_.size(); ++i) {
    const BufferLayout &layout = layouts_[i];
    if (!layout.record) continue;
    const int64_t block = layout.capacity * layout.position_bytes, blocks = layout.size / block;
    const int64_t used = filled_[i] * layout.position_bytes;
    filled += blocks * used;
    taken += blocks * std::min(block, round_up(used, os::kHugePage));
  }
  return filled >= kLeastHugeBytes && filled >= taken / kMostWaste;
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
  if (has_huge_pages_ || !suits_huge_pages()) return;
  try {
    *this = Buffers(*this);
  } catch (const std::exception &) {
    // Memory ran out, so the caches stay on small pages.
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
