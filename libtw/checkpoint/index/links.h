// Finds the linked structures in a value: grids, long chains and graphs of objects. The paths
// through such a structure are too many or too long to serve as names, so each of its containers is
// named by only one path.
#pragma once

#include "checkpoint/index/members.h"
#include "checkpoint/pickle/side_table.h"

namespace tw {

class Links {
 public:
  // Takes time in proportion to the references under `root`.
  Links(const Document &document, Value root, Budget &budget);

  struct Marks {
    bool reached : 1;
    bool shared : 1;  // referred to more than once
    bool nests : 1;   // holds other containers
    bool cyclic : 1;  // lies on a cycle
    bool linked : 1;  // named by one path only
  };

  Marks marks(Value container) const { return marks_.get(container.node().id); }

  // The total number of members of all containers, with each container counted once.
  int64_t reference_count() const { return reference_count_; }

  // Whether two containers lie on a cycle together.
  bool on_one_cycle(uint32_t a, uint32_t b) const {
    return cycle_.get(a) != 0 && cycle_.get(a) == cycle_.get(b);
  }

  // For a linked container: whether `member` is the reference that names it.
  bool names(const Member &member) const { return way_in(member).place == member.place; }

  // For a linked container: its number among the links (the objects of the structure), counting
  // from the root. The number is 0 if the container is only a part of a link, such as an object's
  // dict of attributes.
  uint32_t number(const Member &member) const { return way_in(member).number; }

 private:
  class References;
  class Cycles;
  class Trial;
  class Spread;

  struct WayIn {
    Place place;
    uint32_t number = 0;
  };

  // A strongly connected component that has a cycle.
  struct Cycle {
    bool has_module = false, tangled = false;
  };

  WayIn way_in(const Member &member) const { return ways_in_.get(member.value.node().id); }
  Cycle &cycle_of(Value container) { return cycles_[cycle_.get(container.node().id)]; }
  void choose_ways_in(const Document &document, Value root);

  pickle::SideTable<Marks> marks_;
  pickle::SideTable<uint32_t> cycle_;  // an index in cycles_, whose first entry stands for none
  std::vector<Cycle> cycles_{1};
  pickle::SideTable<WayIn> ways_in_;
  int64_t reference_count_ = 0;
};

}  // namespace tw
