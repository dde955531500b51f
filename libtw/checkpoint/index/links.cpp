#include "checkpoint/index/links.h"

#include <algorithm>
#include <deque>

namespace tw {
namespace {

using pickle::SideTable;

// A structure is linked if a path through it passes more than this many shared objects or dicts,
constexpr uint8_t kMaxSharedOnPath = 8;
// or more objects than Python pickles under its default recursion limit,
constexpr uint16_t kMaxObjectsOnPath = 512;
// or if it has cycles, and more paths than this lead to one of its containers. The limit is higher
// among modules, since a model may share a layer many times and its layers may refer back to it.
constexpr uint8_t kMaxPathsInCycle = 4, kMaxPathsAmongModules = 64;

uint32_t id_of(Value container) { return container.node().id; }

}  // namespace

// Finds which containers are shared, and which hold others.
class Links::References {
 public:
  References(Links &links, Budget &budget) : links_(links), open_(budget) {}

  // This stays false for a shallow tree with no shared containers, as most values are.
  bool may_be_linked = false;

  bool enter(const Member &member) {
    ++links_.reference_count_;
    if (!has_members(member.value)) return false;
    if (!open_.empty()) open_.back()->nests = true;
    Marks &marks = links_.marks_[id_of(member.value)];
    if (marks.reached) {
      marks.shared = may_be_linked = true;
      return false;
    }
    marks.reached = true;
    open_.push(&marks);
    may_be_linked |= open_.size() > kMaxObjectsOnPath;
    return true;
  }

  void count_scalars(int64_t count) { links_.reference_count_ += count; }
  void leave() { open_.pop_back(); }

 private:
  Links &links_;
  BoundedStack<Marks *> open_;
};

// Finds the strongly connected components, by Tarjan's algorithm, and the structures without cycles
// that are linked.
class Links::Cycles {
 public:
  Cycles(Links &links, Budget &budget, std::vector<Value> &linked)
      : links_(links), linked_(linked), open_(budget), unassigned_(budget) {
    open_.push({});
  }

  // The target of each reference that leads into a cycle from outside it.
  std::vector<Value> entries;

  bool enter(const Member &member) {
    const Value value = member.value;
    if (!has_members(value) || !links_.marks(value).nests) return false;
    State &state = states_[id_of(value)];
    if (state.order == 0) {
      state.order = ++count_;
      const bool is_module = module_part(member, ModulePart::None) == ModulePart::Module;
      open_.push({.value = value, .lowest = state.order, .is_module = is_module});
      unassigned_.push({id_of(value), is_module});
      return true;
    }
    if (state.assigned) {
      refer_from_outside(value);
    } else {
      open_.back().lowest = std::min(open_.back().lowest, state.order);
      open_.back().closes_cycle = true;
    }
    return false;
  }

  void leave() {
    Open done = open_.back();
    open_.pop_back();
    if (done.lowest < states_[id_of(done.value)].order) {
      open_.back().lowest = std::min(open_.back().lowest, done.lowest);
      open_.back().closes_cycle = true;
      open_.back().below.include(done.below);
      return;
    }
    const bool is_record = done.value.is(Kind::Object) || done.value.is(Kind::Dict);
    // A module's names are those of its state dict, however often it is shared.
    const bool multiplies = links_.marks(done.value).shared && !done.is_module;
    Below &below = done.below;
    const bool many_shared =
        (done.closes_cycle || (is_record && multiplies)) && add_one(below.shared, kMaxSharedOnPath);
    const bool many_objects = is_instance(done.value) && add_one(below.objects, kMaxObjectsOnPath);
    if (many_shared || many_objects || is_networkx_graph(done.value)) linked_.push_back(done.value);
    assign_component(done);
    refer_from_outside(done.value);
  }

 private:
  // The most objects and shared containers on any path down from a container, capped at their
  // limits.
  struct Below {
    uint16_t objects = 0;
    uint8_t shared = 0;

    void include(Below other) {
      objects = std::max(objects, other.objects);
      shared = std::max(shared, other.shared);
    }
  };
  struct State {
    uint32_t order = 0;
    Below below;
    bool assigned = false;  // to a component
  };
  struct Open {
    Value value{};
    // Tarjan's low-link: the lowest order among the unassigned containers that are reachable.
    uint32_t lowest = 0;
    Below below{};
    bool is_module = false, closes_cycle = false;
  };
  struct Unassigned {
    uint32_t id;
    bool is_module;
  };

  // Increments `count`, unless it is at `limit`. Returns whether it was at the limit.
  template <class Count>
  static bool add_one(Count &count, Count limit) {
    if (count == limit) return true;
    ++count;
    return false;
  }

  void assign_component(const Open &first) {
    if (first.closes_cycle) links_.cycles_.emplace_back();
    for (bool is_first = false; !is_first; unassigned_.pop_back()) {
      const auto [id, is_module] = unassigned_.back();
      is_first = id == id_of(first.value);
      states_[id].assigned = true;
      states_[id].below = first.below;
      if (!first.closes_cycle) continue;
      links_.marks_[id].cyclic = true;
      links_.cycle_[id] = static_cast<uint32_t>(links_.cycles_.size() - 1);
      links_.cycles_.back().has_module |= is_module;
    }
  }

  void refer_from_outside(Value value) {
    open_.back().below.include(states_[id_of(value)].below);
    if (links_.marks(value).cyclic) entries.push_back(value);
  }

  Links &links_;
  std::vector<Value> &linked_;
  SideTable<State> states_;
  BoundedStack<Open> open_;
  BoundedStack<Unassigned> unassigned_;
  uint32_t count_ = 0;
};

// Follows every path within a strongly connected component, and marks the component as tangled once
// the paths prove too many or too long.
class Links::Trial {
 public:
  Trial(Links &links, Budget &budget) : links_(links), open_(budget) {}

  Value entry;

  bool enter(const Member &member) {
    const Value value = member.value;
    if (!has_members(value) || !links_.on_one_cycle(id_of(entry), id_of(value))) return false;
    Cycle &cycle = links_.cycle_of(value);
    State &state = states_[id_of(value)];
    if (cycle.tangled || state.is_open) return false;
    const int shared = (open_.empty() ? 0 : open_.back().shared) + links_.marks(value).shared;
    cycle.tangled = ++state.paths > (cycle.has_module ? kMaxPathsAmongModules : kMaxPathsInCycle) ||
                    shared > kMaxSharedOnPath || open_.size() > 2 * kMaxObjectsOnPath;
    if (cycle.tangled) return false;
    state.is_open = true;
    open_.push({&state, shared});
    return true;
  }

  void leave() {
    open_.back().state->is_open = false;
    open_.pop_back();
  }

 private:
  struct State {
    uint8_t paths = 0;
    bool is_open = false;
  };
  struct Open {
    State *state;
    int shared;
  };

  Links &links_;
  SideTable<State> states_;
  BoundedStack<Open> open_;
};

// Marks what lies under a linked container as linked too, except for the insides of modules.
class Links::Spread {
 public:
  Spread(Links &links, Budget &budget) : links_(links), open_(budget) {
    open_.push(ModulePart::None);
  }

  bool enter(const Member &member) {
    if (!has_members(member.value) || links_.marks(member.value).linked) return false;
    const ModulePart part = module_part(member, open_.back());
    const bool is_kept_whole = part == ModulePart::Module && !links_.cycle_of(member.value).tangled;
    if (is_kept_whole && open_.back() == ModulePart::Table) return false;
    links_.marks_[id_of(member.value)].linked = true;
    if (!is_kept_whole) open_.push(part);
    return !is_kept_whole;
  }

  void leave() { open_.pop_back(); }

 private:
  Links &links_;
  BoundedStack<ModulePart> open_;
};

Links::Links(const Document &document, Value root, Budget &budget) {
  {
    References references(*this, budget);
    visit_members(document, root, budget, references);
    if (!references.may_be_linked) return;
  }
  std::vector<Value> linked;
  {
    Cycles cycles(*this, budget, linked);
    visit_members(document, root, budget, cycles);
    Trial trial(*this, budget);
    for (const Value entry : cycles.entries) {
      if (cycle_of(entry).tangled) continue;
      visit_members(document, trial.entry = entry, budget, trial);
      if (cycle_of(entry).tangled) linked.push_back(entry);
    }
  }
  if (linked.empty()) return;
  Spread spread(*this, budget);
  for (const Value start : linked) visit_members(document, start, budget, spread);
  choose_ways_in(document, root);
}

// A breadth-first search gives each container its shortest path. A module's own parts are searched
// first, so that they keep the names of the module's state dict.
void Links::choose_ways_in(const Document &document, Value root) {
  struct Found {
    Value value;
    Place place;
    ModulePart part;
    bool has_key;
  };
  enum class Progress : uint8_t { Unseen, Queued, Done };
  SideTable<Progress> progress;
  std::deque<Found> in_modules, others;
  const auto look_through = [&](Members members, ModulePart parent) {
    for (Member member; members.next(document, member);) {
      if (!has_members(member.value)) continue;
      Progress &seen = progress[id_of(member.value)];
      if (seen == Progress::Done) continue;
      const ModulePart part = module_part(member, parent);
      const bool in_module =
          parent == ModulePart::Table || part == ModulePart::State || part == ModulePart::Table;
      if (std::exchange(seen, Progress::Queued) == Progress::Queued && !in_module) continue;
      (in_module ? in_modules : others)
          .push_back({member.value, member.place, part, member.key.present()});
    }
  };
  look_through(Members::around(root), ModulePart::None);
  for (uint32_t count = 0; !in_modules.empty() || !others.empty();) {
    std::deque<Found> &queue = in_modules.empty() ? others : in_modules;
    const Found found = queue.front();
    queue.pop_front();
    if (std::exchange(progress[id_of(found.value)], Progress::Done) == Progress::Done) continue;
    const Marks marks = this->marks(found.value);
    if (marks.linked) {
      const bool is_link = is_instance(found.value) ||
                           (marks.cyclic && found.has_key && found.part == ModulePart::None);
      ways_in_[id_of(found.value)] = {found.place, is_link ? ++count : 0};
    }
    if (marks.nests) look_through(Members(found.value), found.part);
  }
}

}  // namespace tw
