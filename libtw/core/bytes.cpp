#include "core/bytes.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/os/os.h"

namespace tw {

Bytes allocate(int64_t size) {
  constexpr size_t kCacheLine = 64;
  const bool huge = size >= os::kHugePage;
  void *memory = nullptr;
  if (posix_memalign(&memory, huge ? os::kHugePage : kCacheLine,
                     static_cast<size_t>(std::max<int64_t>(size, 1))) != 0) {
    fail(TW_ERR_MEMORY, "out of memory: can't allocate ", size, " bytes");
  }
  if (huge) os::prefer_huge_pages(memory, size);
  return {std::shared_ptr<void>(memory, std::free), static_cast<std::byte *>(memory), size};
}

Bytes copy_of(std::string_view bytes) {
  Bytes copy = allocate(std::ssize(bytes));
  std::ranges::copy(bytes, reinterpret_cast<char *>(copy.data));
  return copy;
}

std::shared_ptr<const void> adopt(const tw_owner &owner) {
  if (!owner.release) return nullptr;
  return std::shared_ptr<void>(owner.context, owner.release);
}

}  // namespace tw
