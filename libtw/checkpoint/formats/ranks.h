// Merges the values that the ranks of a distributed job saved into one value.
#pragma once

#include "checkpoint/document/document.h"

namespace tw {

// `roots` has each rank's value, in the order of the ranks. In the result:
// - a dict has the keys of every rank;
// - a tensor is put together from the ranks' slices or replicas, and a missing slice is an error;
// - any other value that differs between ranks is a dict with the keys "rank_0", "rank_1", ...
Value merge_ranks(Values roots, Document &document);

}  // namespace tw
