// A table of facts about a heap's containers or strings, indexed by their numbers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace tw::pickle {

// Every entry starts as T{}. Memory is taken a page at a time, so a walk through one shard of many
// pays only for that shard.
template <class T>
class SideTable {
 public:
  T &operator[](uint32_t number) {
    const size_t page = number / kPageSize;
    if (page >= pages_.size() || !pages_[page]) [[unlikely]]
      add_page(page);
    return (*pages_[page])[number % kPageSize];
  }

  T get(uint32_t number) const {
    const size_t page = number / kPageSize;
    return page < pages_.size() && pages_[page] ? (*pages_[page])[number % kPageSize] : T{};
  }

 private:
  static constexpr size_t kPageSize = 1024;
  using Page = std::array<T, kPageSize>;

  [[gnu::noinline]] void add_page(size_t page) {
    if (page >= pages_.size()) pages_.resize(page + 1);
    pages_[page] = std::make_unique<Page>();
  }

  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace tw::pickle
