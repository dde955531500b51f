// Passes for the buffers that each run changes only at some positions along one dimension, as it
// does a static cache.
#pragma once

#include "model/graph/graph.h"

namespace tw::model {

struct CacheWrites {
  int dim;
  // The number of a new buffer in Graph::state, of two int64s. Each run stores in it the least and
  // the greatest position that the run writes to, and does so first unless an earlier effect needs
  // the cache. A negative position counts from the end.
  size_t record;
};

// Makes runs record the positions that they write to, which lets a model copy, clear and restore
// only the part of a cache that is in use. Returns an entry for each buffer that the graph had.
std::vector<std::optional<CacheWrites>> record_cache_writes(Graph &graph);

}  // namespace tw::model
