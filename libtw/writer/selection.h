// Which tensors a conversion writes, and under what names.
#pragma once

#include <map>

#include "writer/convert.h"
#include "writer/notes.h"

namespace tw {

struct Selection {
  struct Entry {
    size_t index;      // in the checkpoint
    std::string name;  // in the output
    // The quantized weight that the tensor is a stored part of, if any.
    const quantized::Group *group = nullptr;
    std::string problem{};    // why it can't be written as a dense tensor, if it can't
    bool keeps_form = false;  // it is written sparse, quantized or meta, as it was saved
  };

  std::vector<Entry> entries;
  bool renames = false;
  // After a renaming, the new name of each tensor, quantized weight and wrapper.
  std::map<std::string, std::string, std::less<>> new_names;

  std::string new_name(std::string_view name) const;
};

// Applies the patterns and the renaming of `settings`. Where `input` lists the parts of a quantized
// weight, a pattern or a new name for the weight applies to all its parts.
Selection select_tensors(const Checkpoint &input, const ConvertSettings &settings, Notes &notes);

}  // namespace tw
