// The rewrites that make a graph faster. A graph runs without them too.
#pragma once

#include <functional>

#include "model/graph/graph.h"
#include "tensor/tensor.h"

namespace tw::model {

// Computes a constant, in C order.
using Evaluate = std::function<Tensor(Value constant)>;

void optimize(Graph &graph, const Evaluate &evaluate);

// Marks the weights that are to be Packed. `quantize` is a dtype for the layers' weights that are
// computed from `parameters`, or 0.
void pack_weights(Graph &graph, std::span<const Value> parameters, tw_dtype quantize);

// Each pass is described in its own file.
void absorb_attention_operands(Graph &graph);
void compute_squares_in_bands(Graph &graph);
void fuse_aggregation(Graph &graph);
void fuse_elementwise(Graph &graph);
void fold_padding(Graph &graph);
void fuse_epilogues(Graph &graph, const Evaluate &evaluate);
void merge_products(Graph &graph);
void pick_rows_early(Graph &graph);
void recognize_activations(Graph &graph);
void recognize_attention(Graph &graph);
void recognize_norms(Graph &graph);
void recognize_rotary(Graph &graph);
void recognize_safe_softmax(Graph &graph);
void simplify(Graph &graph);
void simplify_indexing(Graph &graph);
void split_attention_masks(Graph &graph);
void write_through_slices(Graph &graph);

}  // namespace tw::model
