// Carries the scheme of quantized weights through a conversion, in the output's metadata.
#pragma once

#include <set>

#include "writer/selection.h"

namespace tw {

using TextEntries = std::vector<std::pair<std::string, std::string>>;

// Whether `part` only wraps other parts of a quantized weight, and so becomes a note in the
// metadata.
bool is_carried_wrapper(const Leaf &part, const quantized::Group *group);

class CarriedScheme {
 public:
  explicit CarriedScheme(const Checkpoint &input);

  // Whether this scalar of the input describes its scheme. Such a scalar is never copied as it is,
  // since it would be stale after a selection, a renaming or a change of dtype.
  bool owns(std::string_view scalar) const;

  // Returns the metadata with which the selected parts open as the same weights. If they would not,
  // it throws, or for a raw checkpoint adds a note.
  TextEntries metadata_for(const Selection &selection, Notes &notes) const;

 private:
  void add_annotations(const Selection &selection, TextEntries &metadata) const;

  const Checkpoint &input_;
  // torchao describes each tensor in an entry of the metadata, under the tensor's name.
  std::set<std::string, std::less<>> annotated_;
  std::set<std::string, std::less<>> wrappers_;
};

// The entries as a JSON object.
std::string json_object(const TextEntries &entries);

}  // namespace tw
