// Finds the tensors that are parts of quantized weights, and lists each weight in their place.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/index/naming.h"

namespace tw::quantized {

struct Part {
  std::string suffix;  // of its name, after the group's prefix
  const Leaf *leaf;
  // Among the stored tensors. A wrapper that was restored from the metadata is not one of them.
  std::optional<size_t> index;
};

// The stored tensors of one quantized weight.
struct Group {
  std::string prefix, suffix;  // of the weight's name
  std::vector<Part> parts;     // the first one holds the codes, or wraps them
  Value weight{};              // absent if the parts can't be decoded
  std::string problem{};       // in that case, why

  std::string name() const { return prefix + suffix; }
  std::string name_of(const Part &part) const { return prefix + part.suffix; }
};

struct Groups {
  std::vector<Group> all;  // no stored tensor is in two of them
  Value config = Value::none();
};

// Whether two weights have the same layout, stored size and coding.
bool decode_alike(const Leaf &a, const Leaf &b);

// `stored` has the names of the document's tensors.
Groups find_groups(const Named &stored, Document &document);

// Returns `stored` with each weight that can be decoded in the place of its first part, and without
// its other parts. Returns nothing if there is no such weight.
std::optional<Named> join(const Named &stored, const Groups &groups, Budget &budget);

}  // namespace tw::quantized
