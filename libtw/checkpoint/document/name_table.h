// A set of distinct names, numbered in the order of insertion.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tw {

// All names share one buffer, since an allocation for each would dominate the time to open a file.
class NameTable {
 public:
  size_t size() const { return ends_.size(); }
  void reserve(size_t count);

  // The returned text is followed by a NUL, and is valid until the next insertion.
  std::string_view operator[](size_t index) const;

  std::optional<size_t> find(std::string_view name) const;

  // Returns the name's number, and whether the name is new.
  std::pair<size_t, bool> insert(std::string_view name);

  // Adds `name`, or if that is taken, the first free one of `name#2`, `name#3`, ...
  void insert_numbered(std::string_view name);

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t number = 0;  // the index plus one, so that zero is an empty slot
  };

  size_t probe(std::string_view name, uint32_t hash) const;

  std::string text_;
  std::vector<size_t> ends_;
  std::vector<uint32_t> uses_;
  std::vector<Slot> slots_;  // an open-addressing table: a power of two in size, at most half full
};

}  // namespace tw
