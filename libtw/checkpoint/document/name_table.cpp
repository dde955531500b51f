#include "checkpoint/document/name_table.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "core/error.h"

namespace tw {
namespace {

uint32_t hash_of(std::string_view name) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(name));
}

}  // namespace

void NameTable::reserve(size_t count) {
  if (2 * count <= slots_.size()) return;
  if (count > INT32_MAX) fail(TW_ERR_LIMIT, "it holds more than ", INT32_MAX, " names");
  std::vector<Slot> larger(std::bit_ceil(std::max<size_t>(2 * count, 16)));
  for (const Slot &slot : slots_) {
    if (slot.number == 0) continue;
    size_t at = slot.hash & (larger.size() - 1);
    while (larger[at].number != 0) at = (at + 1) & (larger.size() - 1);
    larger[at] = slot;
  }
  slots_ = std::move(larger);
  ends_.reserve(slots_.size() / 2);
  uses_.reserve(slots_.size() / 2);
}

std::string_view NameTable::operator[](size_t index) const {
  const size_t begin = index == 0 ? 0 : ends_[index - 1] + 1;
  return {text_.data() + begin, ends_[index] - begin};
}

size_t NameTable::probe(std::string_view name, uint32_t hash) const {
  for (size_t at = hash;; ++at) {
    at &= slots_.size() - 1;
    const Slot &slot = slots_[at];
    if (slot.number == 0 || (slot.hash == hash && (*this)[slot.number - 1] == name)) return at;
  }
}

std::optional<size_t> NameTable::find(std::string_view name) const {
  const uint32_t number = slots_.empty() ? 0 : slots_[probe(name, hash_of(name))].number;
  return number == 0 ? std::nullopt : std::optional<size_t>(number - 1);
}

std::pair<size_t, bool> NameTable::insert(std::string_view name) {
  reserve(size() + 1);
  const uint32_t hash = hash_of(name);
  Slot &slot = slots_[probe(name, hash)];
  if (slot.number != 0) return {slot.number - 1, false};
  ends_.push_back(text_.append(name).size());
  text_.push_back('\0');
  uses_.push_back(1);
  slot = {hash, static_cast<uint32_t>(size())};
  return {size() - 1, true};
}

void NameTable::insert_numbered(std::string_view name) {
  auto [first, added] = insert(name);
  while (!added) added = insert(concat(name, "#", ++uses_[first])).second;
}

}  // namespace tw
