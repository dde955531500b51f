// What a scheme needs to know of a part besides its elements: the type of GGUF's blocks, and the
// class and attributes of torchao's wrappers. No other format has a place for these, so a
// conversion writes them as JSON in the output's metadata.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/quantized/join.h"

namespace tw::quantized {

// The key in the metadata. Its value is a JSON list with an object for each part that has a note.
inline constexpr std::string_view kPartNotesKey = "quantization_parts";

// Appends the notes on a group's parts to `notes`, a list in `heap`. `name_of` gives a part's name
// in the output.
void note_parts(const Group &group, const Document &document,
                const std::function<std::string(const Part &)> &name_of, Value notes,
                pickle::Heap &heap);

// Returns the parts that the document's metadata has notes on, as they were before the conversion.
// A note is ignored if a tensor that it names is missing.
Named restore_parts(const Named &stored, Document &document);

// The names of the tensors among a wrapper's attributes, relative to the wrapper's name.
std::vector<std::string> inner_tensors(const Leaf &leaf, const Document &document);

}  // namespace tw::quantized
