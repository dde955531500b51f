#include "checkpoint/input/source_cursor.h"

#include <algorithm>

namespace tw {

void SourceCursor::require(uint64_t count) const {
  if (count > static_cast<uint64_t>(source_.size() - position()))
    fail_truncated("it ends inside ", what_);
}

// Reads a window of at least `count` bytes at the current position. Windows grow as long as the
// reading is sequential.
void SourceCursor::refill(uint64_t count) {
  constexpr int64_t kLargestWindow = 64 << 10;
  require(count);
  const int64_t start = position();
  const int64_t wanted = source_.access() == Access::Memory ? INT64_MAX : next_window_;
  window_ = source_.from(start).peek(std::max(static_cast<int64_t>(count), wanted));
  next_window_ = std::min(4 * next_window_, kLargestWindow);
  next_ = window_.chars().data();
  end_ = next_ + window_.size;
  window_end_ = start + window_.size;
}

std::string_view SourceCursor::line() {
  size_t size = 0;
  while ((size = buffered().find('\n')) == std::string_view::npos) {
    require(buffered().size() + 1);
    refill(std::min<uint64_t>(2 * buffered().size(), source_.size() - position()));
  }
  return take(size + 1).substr(0, size);
}

Source SourceCursor::skip(uint64_t count) {
  require(count);
  const Source skipped = source_.slice(position(), static_cast<int64_t>(count));
  if (count <= buffered().size()) {
    next_ += count;
  } else {
    window_end_ = position() + skipped.size();
    next_ = end_;
    next_window_ = kFirstWindow;
  }
  return skipped;
}

bool SourceCursor::seek(std::string_view mark) {
  size_t found = 0;
  while ((found = buffered().find(mark)) == std::string_view::npos) {
    if (window_end_ == source_.size()) return false;
    next_ = end_ - std::min(buffered().size(), mark.size() - 1);
    refill(0);
  }
  next_ += found;
  return true;
}

}  // namespace tw
