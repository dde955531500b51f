// Gives each tensor and each scalar in a document its dotted name. docs/checkpoints.md has the
// rule.
#pragma once

#include <vector>

#include "checkpoint/document/document.h"
#include "checkpoint/document/name_table.h"
#include "checkpoint/index/links.h"

namespace tw {

struct Named {
  NameTable names;
  std::vector<Value> values;  // one for each name
};

class Naming {
 public:
  // Counts the paths through the document, and throws if they are too many or too deep.
  Naming(const Document &document, Value root) : Naming(document, root, document.heap.budget()) {}

  // For each value that they name, these charge `budget` for `bytes_each` plus the size of the
  // name.
  Named tensors(Budget &budget, int64_t bytes_each) const;
  Named scalars(Budget &budget, int64_t bytes_each) const;

 private:
  class Counter;
  class Collector;

  // Whether any tensors, and any scalars, lie under a container.
  struct Holds {
    bool tensors : 1, scalars : 1;
  };

  Naming(const Document &document, Value root, Budget budget);
  Named collect(bool scalars, Budget &budget, int64_t bytes_each) const;

  const Document &document_;
  const Value root_;
  const Links links_;
  pickle::SideTable<Holds> holds_;
  int64_t tensor_count_ = 0, scalar_count_ = 0;
};

}  // namespace tw
