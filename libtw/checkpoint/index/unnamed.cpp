#include "checkpoint/index/unnamed.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "checkpoint/document/key_text.h"
#include "checkpoint/pickle/side_table.h"

namespace tw {
namespace {

// Gives every value that a container refers to, whether or not it would get a name there.
class References {
 public:
  explicit References(Value container) : container_(container) {}

  std::optional<Value> next() {
    const Values items = container_.node().items.values();
    size_t at = count_++;
    if (at < items.size()) return items[at];
    if (!container_.is(Kind::Object)) return std::nullopt;
    const pickle::Object &object = container_.object();
    if ((at -= items.size()) < object.entries.size) return object.entries.data[at];
    const Value parts[] = {object.callable, object.args, object.kwargs, object.state};
    at -= object.entries.size;
    return at < std::size(parts) ? std::optional(parts[at]) : std::nullopt;
  }

  // The key or the position of the value that next() last returned. It is empty for an object's
  // callable, arguments and state.
  std::string step() const {
    constexpr size_t kLongestKey = 200;
    const Values items = container_.node().items.values();
    const bool is_dict = container_.is(Kind::Dict);
    size_t at = count_ - 1;
    if (!is_dict && at < items.size()) return concat(at);
    const Values entries = is_dict ? items : container_.object().entries.values();
    if (!is_dict && (at -= items.size()) >= entries.size()) return "";
    const Value key = meaning(entries[at - at % 2]);
    if (key.is_text() && key.text_size() <= kLongestKey) return text_of(key);
    return key.is(Kind::Int) ? concat(key.integer()) : concat(at / 2);
  }

 private:
  Value container_;
  size_t count_ = 0;
};

// The ranges of bytes that some tensors lie in.
class Coverage {
 public:
  Coverage(const Document &document, std::span<const Value> tensors) {
    for (const Value tensor : tensors) {
      const Leaf &leaf = *document.leaf(tensor);
      if (extent_of(leaf.layout).end.value() > leaf.layout.byte_count()) continue;  // it has gaps
      int64_t &end = ends_[{leaf.storage.get(), leaf.offset}];
      end = std::max(end, end_of(leaf));
    }
    // Extend each range to the furthest end of any range that starts before it in the same storage.
    for (auto range = ends_.begin(); range != ends_.end(); ++range) {
      if (const auto next = std::next(range);
          next != ends_.end() && next->first.first == range->first.first) {
        next->second = std::max(next->second, range->second);
      }
    }
  }

  bool includes(const Leaf &leaf) const {
    auto range = ends_.upper_bound({leaf.storage.get(), leaf.offset});
    return range != ends_.begin() && (--range)->first.first == leaf.storage.get() &&
           range->second >= end_of(leaf);
  }

 private:
  static int64_t end_of(const Leaf &leaf) {
    return leaf.offset + extent_of(leaf.layout).end.value();
  }

  std::map<std::pair<const Storage *, int64_t>, int64_t> ends_;  // by storage and start
};

bool has_values(const Leaf &leaf) {
  return leaf.layout.count() > 0 && !(leaf.form && std::string_view(leaf.form) == "meta");
}

std::string place_of(std::span<const References> path) {
  constexpr size_t kMaxSteps = 16;
  std::string place;
  for (const References &level : path.last(std::min(path.size(), kMaxSteps))) {
    const std::string step = level.step();
    place += place.empty() || step.empty() ? step : "." + step;
  }
  return place;
}

}  // namespace

void find_unnamed(const Document &document, std::span<const Value> named,
                  const std::function<void(Value, const std::string &)> &found) {
  if (document.leaf_count() == 0) return;
  std::vector<bool> accounted(document.leaf_count());
  pickle::SideTable<bool> entered;
  for (const Value tensor : named) accounted[tensor.integer()] = true;
  std::optional<Coverage> coverage;
  std::vector<References> path;
  Values asides = document.asides.values();

  for (std::optional<Value> next = document.root; next;) {
    Value value = meaning(*next);
    if (const Leaf *leaf = document.leaf(value)) {
      if (!accounted[value.integer()] && has_values(*leaf)) {
        accounted[value.integer()] = true;
        if (!coverage) coverage.emplace(document, named);
        if (!coverage->includes(*leaf)) found(value, place_of(path));
      }
      value = leaf->attributes;
    }
    if (value.has_node() && !std::exchange(entered[value.node().id], true))
      path.emplace_back(value);
    for (next.reset(); !path.empty() && !(next = path.back().next());) path.pop_back();
    if (!next && !asides.empty()) {
      next = asides.front();
      asides = asides.subspan(1);
    }
  }
}

}  // namespace tw
