// Reading a file's fields in order, never past its end, and the two errors for a broken file.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/error.h"

namespace tw {

static_assert(std::endian::native == std::endian::little);

template <class... Parts>
[[noreturn]] void fail_truncated(const Parts &...where) {
  fail(TW_ERR_FORMAT, "the file is truncated: ", where..., "; copy or download it again");
}

template <class... Parts>
[[noreturn]] void fail_damaged(const Parts &...how) {
  fail(TW_ERR_FORMAT, "the file is damaged: ", how..., "; get a fresh copy, or save it again");
}

// The number at the start of `bytes`, which the caller has checked to be long enough.
template <std::integral T>
T little_endian(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

class Cursor {
 public:
  // `what` completes the sentence "it ends inside ...", and must outlive the cursor.
  Cursor(std::string_view bytes, std::string_view what) : bytes_(bytes), what_(what) {}

  int64_t position() const { return static_cast<int64_t>(position_); }
  std::string_view rest() const { return bytes_.substr(position_); }

  std::string_view take(uint64_t count) {
    if (count > bytes_.size() - position_) ran_out();
    const std::string_view taken(bytes_.data() + position_, count);
    position_ += count;
    return taken;
  }

  template <std::integral T>
  T read() {
    return little_endian<T>(take(sizeof(T)));
  }

 private:
  [[noreturn]] void ran_out() const { fail_truncated("it ends inside ", what_); }

  std::string_view bytes_, what_;
  size_t position_ = 0;
};

}  // namespace tw
