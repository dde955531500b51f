#include "model/passes/passes.h"

namespace tw::model {

void optimize(Graph &graph, const Evaluate &evaluate) {
  // Simplification comes first, so that the patterns have fewer spellings to match.
  simplify(graph);
  write_through_slices(graph);
  simplify_indexing(graph);

  // Activations, norms and attention are recognized while their parts are still separate nodes.
  recognize_activations(graph);
  recognize_norms(graph);
  recognize_rotary(graph);
  recognize_safe_softmax(graph);
  recognize_attention(graph);
  absorb_attention_operands(graph);
  split_attention_masks(graph);

  // Products and convolutions take in what surrounds them.
  fuse_aggregation(graph);
  fold_padding(graph);
  fuse_epilogues(graph, evaluate);
  pick_rows_early(graph);
  merge_products(graph);

  // This pass puts a choice between two routes where other passes would look for one node.
  compute_squares_in_bands(graph);

  // Fusing elementwise operations hides them from every other pass, and so comes last.
  fuse_elementwise(graph);
}

}  // namespace tw::model
