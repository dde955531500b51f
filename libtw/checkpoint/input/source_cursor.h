// Reading a source's fields in order, a window at a time, so that what is skipped is never read.
#pragma once

#include <concepts>
#include <string_view>

#include "checkpoint/input/cursor.h"
#include "tensor/source.h"

namespace tw {

// A SourceCursor verifies no checksums. Text that it returns is valid until the next call.
class SourceCursor {
 public:
  // `what` completes the sentence "it ends inside ...", and must outlive the cursor.
  SourceCursor(const Source &source, std::string_view what)
      : source_(source.with_random_access()), what_(what) {}

  int64_t position() const { return window_end_ - (end_ - next_); }
  Source rest() const { return source_.from(position()); }

  std::string_view take(uint64_t count) {
    if (count > static_cast<uint64_t>(end_ - next_)) [[unlikely]]
      refill(count);
    const std::string_view taken(next_, count);
    next_ += count;
    return taken;
  }

  template <std::integral T>
  T read() {
    return little_endian<T>(take(sizeof(T)));
  }

  // Returns the next line, without its newline.
  std::string_view line();

  // Passes over `count` bytes, and returns them unread.
  Source skip(uint64_t count);

  // Advances to the next occurrence of `mark`. Returns false if there is none.
  bool seek(std::string_view mark);

 private:
  static constexpr int64_t kFirstWindow = 4 << 10;

  std::string_view buffered() const { return {next_, static_cast<size_t>(end_ - next_)}; }
  void require(uint64_t count) const;
  void refill(uint64_t count);

  const Source source_;
  const std::string_view what_;
  Bytes window_;
  const char *next_ = nullptr, *end_ = nullptr;
  int64_t window_end_ = 0;  // the position of end_
  int64_t next_window_ = kFirstWindow;
};

}  // namespace tw
