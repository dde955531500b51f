// The rewrites that make a graph faster. A graph runs without them too.
#pragma once

#include "model/graph/graph.h"

namespace tw::model {

void optimize(Graph &graph);

// Each pass is described in its own file.
void absorb_attention_operands(Graph &graph);
void compute_squares_in_bands(Graph &graph);
void fuse_aggregation(Graph &graph);
void fuse_elementwise(Graph &graph);
void fold_padding(Graph &graph);
void fuse_epilogues(Graph &graph);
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

}  // namespace tw::model
