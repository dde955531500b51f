// Limits on the resources that a file can make the reader use. tw_open_options explains each limit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/error.h"

namespace tw {

struct Limits {
  int64_t max_depth = 4096;
  int64_t max_name_bytes = 64 << 10;
  int64_t max_paths = 1 << 26;
  int64_t max_pickle_bytes = int64_t{4} << 30;
  int64_t max_index_bytes = 1 << 30;
  int64_t max_expanded_bytes = int64_t{2} << 30;
  int64_t max_inflation = 100;
  // Unless the caller sets them, max_paths and max_index_bytes grow with what the file stores.
  bool paths_grow = true, index_grows = true;
};

inline std::string past_limit(std::string_view what, std::string_view option, int64_t limit) {
  return concat(what, ", past the limit ", option, " = ", limit,
                "; raise it if you trust the file");
}

[[noreturn]] inline void fail_limit(std::string_view what, std::string_view option, int64_t limit) {
  fail(TW_ERR_LIMIT, past_limit(what, option, limit));
}

// Counts memory against max_index_bytes.
class Budget {
 public:
  explicit Budget(int64_t limit) : limit_(limit) {}

  void spend(int64_t bytes) {
    if (bytes > limit_ - spent_) {
      fail_limit("its values and names need too much memory", "max_index_bytes", limit_);
    }
    spent_ += bytes;
  }
  int64_t spent() const { return spent_; }
  void refund(int64_t bytes) { spent_ -= bytes; }

  // Raises the limit by what the values and names in `size` bytes of an ordinary file may need.
  void allow_for_input(int64_t size) {
    constexpr int64_t kBytesPerInputByte = 64;
    limit_ += std::min(size, (INT64_MAX - limit_) / kBytesPerInputByte) * kBytesPerInputByte;
  }

 private:
  int64_t limit_, spent_ = 0;
};

}  // namespace tw
