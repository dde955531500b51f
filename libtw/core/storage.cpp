#include "core/storage.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace tw {

std::shared_ptr<Storage> Storage::unreadable(tw_status status, std::string why) {
  return std::make_shared<Storage>(
      [status, why = std::move(why)]() -> Bytes { throw Error(status, why); });
}

std::shared_ptr<Storage> Storage::part_of(std::shared_ptr<Storage> whole, int64_t offset,
                                          int64_t size) {
  const auto load = [=] { return whole->unverified_bytes().slice(offset, size); };
  auto part = std::make_shared<Storage>(load, [whole](std::string_view) { whole->bytes(); });
  part->whole_ = std::move(whole);
  return part;
}

void Storage::require_alignment(int64_t alignment) { alignment_ = std::max(alignment_, alignment); }

void Storage::load_locked() {
  if (!loaded_) bytes_ = load_();
  loaded_ = true;
}

void Storage::verify_locked() {
  if (!verify_) return;
  // Whoever has the address may have written there.
  const std::byte *start = exposed_ && bytes_.original ? bytes_.original : bytes_.data;
  verify_({reinterpret_cast<const char *>(start), static_cast<size_t>(bytes_.size)});
  verify_ = nullptr;
}

Bytes Storage::bytes() {
  const std::lock_guard lock(mutex_);
  load_locked();
  verify_locked();
  return bytes_;
}

Bytes Storage::unverified_bytes() {
  const std::lock_guard lock(mutex_);
  load_locked();
  return bytes_;
}

std::byte *Storage::aligned_data() {
  const std::lock_guard lock(mutex_);
  load_locked();
  const bool aligned = is_aligned(bytes_.data, alignment_);
  if (!aligned || !bytes_.original) verify_locked();
  if (!aligned) bytes_ = copy_of(bytes_.chars());
  exposed_ = true;
  if (whole_ && aligned) {
    const std::lock_guard whole_lock(whole_->mutex_);
    whole_->exposed_ = true;
  }
  return bytes_.data;
}

const std::byte *Storage::exposed_data() {
  const std::lock_guard lock(mutex_);
  return exposed_ ? bytes_.data : nullptr;
}

void Storage::forget() {
  const std::lock_guard lock(mutex_);
  if (exposed_ || !loaded_ || std::exchange(forgotten_, true)) return;
  bytes_ = {};
  loaded_ = false;
  if (whole_) whole_->forget();
}

}  // namespace tw
