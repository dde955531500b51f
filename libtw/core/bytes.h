// A range of memory, with shared ownership of whatever keeps it alive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "tw.h"

namespace tw {

struct Bytes {
  std::shared_ptr<const void> owner;
  std::byte *data = nullptr;
  int64_t size = 0;

  // The caller has checked the range.
  Bytes slice(int64_t offset, int64_t count) const { return {owner, data + offset, count}; }
  std::string_view chars() const {
    return {reinterpret_cast<const char *>(data), static_cast<size_t>(size)};
  }
};

inline bool is_aligned(const void *address, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % static_cast<uintptr_t>(alignment) == 0;
}

// Uninitialised memory, aligned to a cache line, and on huge pages if it is large.
Bytes allocate(int64_t size);

Bytes copy_of(std::string_view bytes);

// Returns a shared_ptr whose deleter calls `owner.release`. If the shared_ptr can't be allocated,
// `owner.release` is called at once.
std::shared_ptr<const void> adopt(const tw_owner &owner);

}  // namespace tw
