// The members of a container as the naming rule sees them, and a traversal of all the members under
// a value.
#pragma once

#include <vector>

#include "checkpoint/document/document.h"

namespace tw {

inline bool is_scalar(Value value) {
  return value.kind() >= Kind::None && value.kind() <= Kind::String2;
}

inline bool has_members(Value value) {
  return value.has_node() && !value.is(Kind::Set) && !value.is(Kind::FrozenSet);
}

// Whether `value` is an object, other than one that is only a mapping or a sequence.
inline bool is_instance(Value value) {
  using Role = pickle::Object::Role;
  return value.is(Kind::Object) && value.object().role != Role::Mapping &&
         value.object().role != Role::Sequence;
}

// Where a member lies: the number of its container's node, and its position there.
struct Place {
  static constexpr uint32_t kRoot = UINT32_MAX;
  uint32_t container = kRoot, position = 0;

  bool operator==(const Place &) const = default;
};

struct Member {
  Value value;
  Value key;  // an Int for a position; absent for a member that adds nothing to the name
  Place place;
  const Leaf *attributes_of = nullptr;  // set if `value` is the dict of this tensor's attributes
};

// The role that a container plays in a torch module.
enum class ModulePart : uint8_t {
  None,
  Module,
  State,  // the module's attributes
  Table,  // its parameters, its buffers or its submodules
};

ModulePart module_part(const Member &member, ModulePart parent);

// Whether `value` is one of networkx's graphs, whose views all refer to the same tables.
bool is_networkx_graph(Value value);

// Gives the members of a container, one at a time. A tensor's attributes follow it, under its key.
class Members {
 public:
  explicit Members(Value container) : value_(container) {}

  // Makes a Members whose only member is `root`.
  static Members around(Value root) {
    Members members(root);
    members.around_ = true;
    return members;
  }

  bool next(const Document &document, Member &member) {
    if (!find(member)) return false;
    member.value = meaning(member.value);
    member.place = {around_ ? Place::kRoot : value_.node().id, position_};
    member.attributes_of = nullptr;
    if (const Leaf *leaf = document.leaf(member.value); leaf && leaf->attributes.present()) {
      attributes_next_ = !attributes_next_;
      if (attributes_next_) return true;
      member.value = leaf->attributes;
      member.attributes_of = leaf;
    }
    ++position_;
    return true;
  }

  // Passes over the scalars that come next in a list, a tuple or a dict, and counts them.
  uint32_t skip_scalars() {
    if (around_ || value_.is(Kind::Object)) return 0;
    const Values items = value_.node().items.values();
    const size_t step = value_.is(Kind::Dict) ? 2 : 1;
    uint32_t count = 0;
    for (size_t at = (position_ + 1) * step - 1; at < items.size() && is_scalar(items[at]);
         at += step)
      ++count;
    position_ += count;
    return count;
  }

 private:
  // Stores the key and the value at the current position.
  bool find(Member &member) {
    if (around_) {
      member.key = {};
      member.value = value_;
      return position_ == 0;
    }
    const Values items = value_.node().items.values();
    if (value_.is(Kind::Dict)) return find_entry(items, position_, member);
    if (position_ >= items.size()) return value_.is(Kind::Object) && find_in_object(member);
    member.key = Value::of(position_);
    member.value = items[position_];
    return true;
  }

  static bool find_entry(Values entries, size_t index, Member &member) {
    if (2 * index >= entries.size()) return false;
    member.key = entries[2 * index];
    member.value = entries[2 * index + 1];
    return true;
  }

  bool find_in_object(Member &member);

  Value value_;
  uint32_t position_ = 0;
  bool around_ = false, attributes_next_ = false;
};

// A stack whose memory is charged to a budget, since the file controls its depth.
template <class T>
class BoundedStack : private std::vector<T> {
  using Base = std::vector<T>;

 public:
  explicit BoundedStack(Budget &budget) : budget_(budget) {}
  BoundedStack(const BoundedStack &) = delete;
  BoundedStack &operator=(const BoundedStack &) = delete;
  ~BoundedStack() { budget_.refund(static_cast<int64_t>(this->capacity() * sizeof(T))); }

  using Base::back, Base::clear, Base::empty, Base::pop_back, Base::size;

  void push(const T &item) {
    if (size() == this->capacity()) [[unlikely]] {
      const size_t more = std::max<size_t>(size(), 16);
      budget_.spend(static_cast<int64_t>(more * sizeof(T)));
      this->reserve(size() + more);
    }
    this->push_back(item);
  }

 private:
  Budget &budget_;
};

// Traverses the values under `root` depth first, without recursion. It calls
//   visitor.enter(member) for each member, which returns whether to descend into that container;
//   visitor.leave() after the last member of a container that it descended into;
//   visitor.count_scalars(count), if the visitor has it, in place of enter() for a run of scalars.
template <class Visitor>
void visit_members(const Document &document, Value root, Budget &budget, Visitor &visitor) {
  BoundedStack<Members> outer(budget);
  Members members = Members::around(root);
  for (Member member;;) {
    if constexpr (requires { visitor.count_scalars(0); })
      visitor.count_scalars(members.skip_scalars());
    if (members.next(document, member)) {
      if (visitor.enter(member)) outer.push(std::exchange(members, Members(member.value)));
      continue;
    }
    if (outer.empty()) return;
    visitor.leave();
    members = outer.back();
    outer.pop_back();
  }
}

}  // namespace tw
