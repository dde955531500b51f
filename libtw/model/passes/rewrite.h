// The driver that applies a rewrite to each node of a graph.
#pragma once

#include <functional>

#include "model/graph/graph.h"

namespace tw::model {

// Returns a value that is equal to `value`, or an absent one to keep `value`.
using Rewrite = std::function<Value(Value value)>;

// Offers each node to `rule` after the node's inputs have been rewritten, and replaces the node by
// what `rule` returns. A replacement is not offered again. If it is computed from the node itself,
// it must be a node that the graph didn't have before. It must have the same dtype, and it is
// reshaped if libtw can't prove that it has the same shape. Value::uses() stays right for the nodes
// that were in the graph before, and for their replacements. Returns whether anything changed.
bool rewrite(Graph &graph, const Rewrite &rule);

}  // namespace tw::model
