#include "checkpoint/naming.h"

#include <algorithm>
#include <array>

#include "checkpoint/key_text.h"

namespace tw {
namespace {

using pickle::Object;

bool is_scalar(Value value) { return value.kind() >= Kind::None && value.kind() <= Kind::String2; }

bool gives_names(Value value) {
  return value.has_node() && !value.is(Kind::Set) && !value.is(Kind::FrozenSet);
}

bool is_module_table(Value key) {
  return key.is_text("_parameters") || key.is_text("_buffers") || key.is_text("_modules");
}

bool is_module(const Object &object) {
  const Value type = meaning(object.callable), state = meaning(object.state);
  if (type.is(Kind::Global) && type.global().module.starts_with("__torch__")) return true;
  if (!state.is(Kind::Dict)) return false;
  const Values entries = state.node().items.values();
  int tables = 0;
  for (size_t i = 0; i < entries.size() && tables < 3; i += 2)
    tables += is_module_table(entries[i]);
  return tables == 3;
}

// The members of a container, one at a time.
class Members {
 public:
  struct Member {
    Value value;
    Value key;  // an Int for a position; absent for a member that adds nothing to the name
  };

  explicit Members(Value container) {
    const Values items = container.node().items.values();
    if (!container.is(Kind::Object)) {
      (container.is(Kind::Dict) ? entries_ : items_) = items;
      return;
    }
    const Object &object = container.object();
    items_ = items;
    entries_ = object.entries.values();
    const bool is_plain_container =
        object.role == Object::Role::Mapping || object.role == Object::Role::Sequence;
    if (is_plain_container || !items_.empty() || !entries_.empty()) return;

    // Below protocol 4, an instance made with keywords is a call of a functools.partial.
    if (meaning(object.callable).is(Kind::Object)) add_part(object.callable);
    add_part(object.args);
    add_part(object.kwargs);
    const Value state = meaning(object.state);
    const Values pair = state.is(Kind::Tuple) ? state.node().items.values() : Values();
    if (pair.size() == 2 && (pair[0].is(Kind::Dict) || pair[0].is(Kind::None)) &&
        pair[1].is(Kind::Dict)) {
      add_part(pair[0]);  // __dict__
      add_part(pair[1]);  // __slots__
    } else {
      add_part(state);
    }
  }

  bool next(Member &member) {
    if (position_ < items_.size()) {
      member = {items_[position_], Value::of(static_cast<int64_t>(position_))};
      ++position_;
    } else if (!entries_.empty()) {
      member = {entries_[1], entries_[0]};
      entries_ = entries_.subspan(2);
    } else if (next_part_ < part_count_) {
      member = {parts_[next_part_++], {}};
    } else {
      return false;
    }
    member.value = meaning(member.value);
    return true;
  }

 private:
  void add_part(Value part) {
    if (part.present() && !part.is(Kind::None)) parts_[part_count_++] = part;
  }

  Values items_, entries_;
  size_t position_ = 0;
  std::array<Value, 5> parts_;
  size_t part_count_ = 0, next_part_ = 0;
};

// Goes down every path from `root`, depth first, on a stack of its own, and skips cycles.
//   visitor.enter(member) is called for each member, and says whether to go into a container;
//   visitor.leave() follows the last member of a container that it went into;
//   visitor.cycle() stands for a member that contains itself.
template <class Visitor>
void walk(const Document &document, Value root, Visitor &visitor) {
  struct Frame {
    Members members;
    uint32_t id;
  };
  std::vector<Frame> stack;
  std::vector<bool> on_stack(document.heap.node_count());
  Members::Member member{meaning(root), {}};
  for (;;) {
    if (member.value.has_node() && on_stack[member.value.node().id]) {
      visitor.cycle();
    } else if (visitor.enter(member)) {
      stack.push_back({Members(member.value), member.value.node().id});
      on_stack[stack.back().id] = true;
    }
    while (!stack.empty() && !stack.back().members.next(member)) {
      on_stack[stack.back().id] = false;
      stack.pop_back();
      visitor.leave();
    }
    if (stack.empty()) return;
  }
}

// Counts each container outside cycles once, so that references which multiply cost no time.
class Counter {
 public:
  using Census = Naming::Census;

  Counter(const Limits &limits, std::vector<Census> &census, std::vector<uint32_t> &place)
      : limits_(limits), census_(census), place_(place) {}

  const Census &total() const { return open_.front().census; }

  bool enter(const Members::Member &member) {
    const Value value = member.value;
    if (!gives_names(value)) {
      add({1, value.is(Kind::Foreign), is_scalar(value), 0, true});
      return false;
    }
    if (const uint32_t place = place_[value.node().id]; place != 0) {
      add(census_[place - 1]);
      return false;
    }
    count(1, 1);
    open_.push_back({{.paths = 1, .exact = true}, value.node().id});
    return true;
  }

  void leave() {
    Open done = open_.back();
    open_.pop_back();
    ++done.census.depth;
    if (done.census.exact) {
      census_.push_back(done.census);
      place_[done.id] = static_cast<uint32_t>(census_.size());
    }
    merge(done.census);
  }

  void cycle() { add({.paths = 1, .exact = false}); }

 private:
  struct Open {
    Census census;
    uint32_t id;
  };

  void count(int64_t paths, int64_t depth) {
    if (paths > limits_.max_paths - paths_) {
      fail_limit("its shared references multiply into too many paths", "max_paths",
                 limits_.max_paths);
    }
    paths_ += paths;
    if (std::ssize(open_) - 1 + depth > limits_.max_depth) {
      fail_limit("its nesting is too deep", "max_depth", limits_.max_depth);
    }
  }

  void add(const Census &member) {
    count(member.paths, member.depth);
    merge(member);
  }

  void merge(const Census &member) {
    Census &parent = open_.back().census;
    parent.paths += member.paths;
    parent.tensors += member.tensors;
    parent.scalars += member.scalars;
    parent.depth = std::max(parent.depth, member.depth);
    parent.exact = parent.exact && member.exact;
  }

  const Limits &limits_;
  std::vector<Census> &census_;
  std::vector<uint32_t> &place_;
  std::vector<Open> open_ = {{}};
  int64_t paths_ = 0;
};

// Names either the tensors or the scalars. `may_hold` says whether a container is worth entering.
template <class MayHold>
class Collector {
 public:
  Collector(const Document &document, bool scalars, Budget &budget, MayHold may_hold)
      : limits_(document.limits), scalars_(scalars), budget_(budget), may_hold_(may_hold) {}

  Named named;

  bool enter(const Members::Member &member) {
    const Value value = member.value;
    const bool wanted = scalars_ ? is_scalar(value) : value.is(Kind::Foreign);
    if (!wanted && !(gives_names(value) && may_hold_(value))) return false;

    const Level &parent = levels_.back();
    Level level{.has_name = parent.has_name};
    if (value.is(Kind::Object)) {
      const bool module = is_module(value.object());
      if (scalars_ && (module || value.object().role == Object::Role::Opaque)) return false;
      level.module_part = module ? Part::Module : Part::Other;
    } else if (parent.module_part == Part::Module) {
      level.module_part = Part::Attributes;
    }

    name_.resize(parent.name_size);
    const bool drops_out = parent.module_part == Part::Attributes && is_module_table(member.key);
    if (member.key.present() && !drops_out) {
      if (std::exchange(level.has_name, true)) name_ += '.';
      append_key(name_, member.key, limits_);
    }
    if (!wanted) {
      level.name_size = name_.size();
      levels_.push_back(level);
      return true;
    }
    budget_.spend(std::ssize(name_));
    named.names.insert_numbered(level.has_name ? std::string_view(name_)
                                : scalars_     ? "value"
                                               : "tensor");
    named.values.push_back(value);
    return false;
  }

  void leave() { levels_.pop_back(); }
  void cycle() {}

 private:
  enum class Part { Other, Module, Attributes };
  struct Level {
    size_t name_size = 0;
    bool has_name = false;  // an empty key makes a name too
    Part module_part = Part::Other;
  };

  const Limits &limits_;
  const bool scalars_;
  Budget &budget_;
  const MayHold may_hold_;
  std::string name_;
  std::vector<Level> levels_ = {{}};
};

}  // namespace

Naming::Naming(const Document &document, Value root)
    : document_(document), root_(root), place_(document.heap.node_count()) {
  Counter counter(document.limits, census_, place_);
  walk(document, root, counter);
  total_ = counter.total();
}

Named Naming::collect(int64_t Census::*wanted, Budget &budget, int64_t bytes_each) const {
  constexpr int64_t kTableBytes = 64;  // for each name, besides its text
  const Checked needed = Checked(total_.*wanted) * (bytes_each + kTableBytes);
  budget.spend(needed.ok() ? needed.value() : INT64_MAX);
  Collector collector(document_, wanted == &Census::scalars, budget, [&](Value container) {
    const uint32_t place = place_[container.node().id];
    return place == 0 || census_[place - 1].*wanted > 0;
  });
  if (total_.*wanted == 0) return {};
  collector.named.names.reserve(static_cast<size_t>(total_.*wanted));
  walk(document_, root_, collector);
  return std::move(collector.named);
}

Named Naming::tensors(Budget &budget, int64_t bytes_each) const {
  return collect(&Census::tensors, budget, bytes_each);
}

Named Naming::scalars(Budget &budget, int64_t bytes_each) const {
  return collect(&Census::scalars, budget, bytes_each);
}

}  // namespace tw
