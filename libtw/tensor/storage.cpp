#include "tensor/storage.h"

#include <algorithm>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"

namespace tw {
namespace {

constexpr int64_t kBlock = 64 << 10;

}  // namespace

Storage::Hold::Hold(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) {
  ++storage_->holds_;
}

Storage::Hold::~Hold() {
  if (!storage_ || --storage_->holds_ > 0) return;
  const std::lock_guard lock(storage_->mutex_);
  if (storage_->holds_ == 0) storage_->unload();
}

std::shared_ptr<Storage> Storage::unreadable(tw_status status, std::string why) {
  return std::make_shared<Storage>(
      Source::decoded(0, [status, why = std::move(why)]() -> Bytes { throw Error(status, why); }));
}

void Storage::require_alignment(int64_t alignment) {
  alignment_ = std::max(alignment_, static_cast<int32_t>(alignment));
}

// A loop may make many small views of one storage and drop each before the next. It must not read
// the whole storage for each view. So when a storage that was unloaded is needed again for a small
// part, only the blocks of that part are read. A storage that can only be decoded whole stays in
// memory instead.
void Storage::load(int64_t offset, int64_t size) {
  if (!loaded_) {
    const bool piecemeal = was_unloaded_ && size < source_.size() / 2;
    if (piecemeal && source_.access() == Access::Random) {
      bytes_ = allocate(source_.size());
      missing_.assign(static_cast<size_t>(ceil_div(source_.size(), kBlock)), true);
    } else {
      bytes_ = source_.read();
      permanent_ = piecemeal;
    }
    loaded_ = true;
  }
  if (!missing_.empty()) load_blocks(offset, size);
  release_source();
}

void Storage::load_blocks(int64_t offset, int64_t size) {
  const auto last = missing_.begin() + ceil_div(offset + size, kBlock);
  for (auto run = missing_.begin() + offset / kBlock; (run = std::find(run, last, true)) != last;) {
    const auto run_end = std::find(run, last, false);
    const int64_t begin = (run - missing_.begin()) * kBlock,
                  end = std::min((run_end - missing_.begin()) * kBlock, bytes_.size);
    std::byte *next = bytes_.data + begin;
    source_.slice(begin, end - begin).stream([&](const Bytes &piece) {
      next = std::copy_n(piece.data, piece.size, next);
    });
    std::fill(run, run_end, false);
  }
}

void Storage::unload() {
  if (!loaded_ || permanent_) return;
  loaded_ = exposed_ = false;
  was_unloaded_ = true;
  bytes_ = {};
  missing_ = {};
}

void Storage::release_source() {
  if (!outlives_checkpoint_ || !exposed_ || !missing_.empty() || source_.shares_memory()) return;
  permanent_ = true;
  source_ = {};
}

void Storage::check(int64_t offset, int64_t size) {
  const std::lock_guard lock(mutex_);
  if (source_.access() == Access::Sequential) return load(offset, size);
  source_.verify();
}

Bytes Storage::read(int64_t offset, int64_t size) {
  std::unique_lock lock(mutex_);
  if (!loaded_ && source_.access() != Access::Sequential) {
    const Source part = source_.slice(offset, size);
    lock.unlock();
    return part.read();
  }
  if (source_.access() == Access::Mapping) source_.verify();
  load(offset, size);
  return bytes_.slice(offset, size);
}

std::optional<Source> Storage::unread(int64_t offset, int64_t size) {
  const std::lock_guard lock(mutex_);
  if (loaded_ || source_.shares_memory()) return std::nullopt;
  return source_.slice(offset, size);
}

std::byte *Storage::expose(int64_t offset, int64_t size) {
  const std::lock_guard lock(mutex_);
  if (!loaded_ && source_.access() == Access::Mapping) {
    bytes_ = source_.unverified();
    loaded_ = true;
  }
  load(offset, size);
  if (!exposed_ && !is_aligned(bytes_.data, alignment_)) {
    source_.verify();
    bytes_ = copy_of(bytes_.chars());
  }
  exposed_ = true;
  // A write to memory that is shared with the source can't be undone by unloading.
  permanent_ = permanent_ || source_.shares_memory();
  release_source();
  return bytes_.data;
}

const std::byte *Storage::exposed_data() {
  const std::lock_guard lock(mutex_);
  return exposed_ ? bytes_.data : nullptr;
}

int64_t Storage::size() {
  const std::lock_guard lock(mutex_);
  return loaded_ ? bytes_.size : source_.size();
}

Bytes Storage::copy() {
  const int64_t whole = size();
  const std::optional<Source> source = unread(0, whole);
  return source ? source->read() : copy_of(read(0, whole).chars());
}

void Storage::forget() {
  const std::lock_guard lock(mutex_);
  if (!exposed_) unload();
}

void Storage::outlive_checkpoint() {
  if (holds_ == 0) return;
  const std::lock_guard lock(mutex_);
  outlives_checkpoint_ = true;
  release_source();
}

}  // namespace tw
