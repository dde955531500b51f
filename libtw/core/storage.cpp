#include "core/storage.h"

#include <algorithm>

#include "core/error.h"

namespace tw {

std::shared_ptr<Storage> Storage::unreadable(tw_status status, std::string why) {
  return std::make_shared<Storage>(
      [status, why = std::move(why)]() -> Bytes { throw Error(status, why); });
}

void Storage::require_alignment(int64_t alignment) { alignment_ = std::max(alignment_, alignment); }

void Storage::load_locked() {
  if (!load_) return;
  bytes_ = load_();
  load_ = nullptr;
}

Bytes Storage::bytes() {
  const std::lock_guard lock(mutex_);
  load_locked();
  return bytes_;
}

std::byte *Storage::aligned_data() {
  const std::lock_guard lock(mutex_);
  load_locked();
  if (!is_aligned(bytes_.data, alignment_)) bytes_ = copy_of(bytes_.chars());
  return bytes_.data;
}

}  // namespace tw
