// Gives each tensor and each scalar in a document its dotted name. docs/checkpoints.md has the
// rule.
#pragma once

#include <vector>

#include "checkpoint/document.h"
#include "checkpoint/name_table.h"

namespace tw {

struct Named {
  NameTable names;
  std::vector<Value> values;  // in step with the names
};

class Naming {
 public:
  // Counts the paths through the document, and throws if they are too many or too deep.
  Naming(const Document &document, Value root);

  // Each spends `bytes_each` from `budget` for a value, besides the size of its name.
  Named tensors(Budget &budget, int64_t bytes_each) const;
  Named scalars(Budget &budget, int64_t bytes_each) const;

  // How much lies under a container.
  struct Census {
    int64_t paths = 0, tensors = 0, scalars = 0, depth = 0;
    // False within or above a cycle, where the counts depend on the way in.
    bool exact = false;
  };

 private:
  Named collect(int64_t Census::*wanted, Budget &budget, int64_t bytes_each) const;

  const Document &document_;
  const Value root_;
  std::vector<Census> census_;   // of the containers that were reached
  std::vector<uint32_t> place_;  // by node: one more than its index in census_
  Census total_;
};

}  // namespace tw
