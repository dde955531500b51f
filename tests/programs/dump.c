/* Writes each tensor's name, dtype, shape and bytes, and then the float32 result of GPT-2's first
 * feed-forward layer for its first eight position embeddings. usage: dump FILE */
#include <inttypes.h>

#include "../native/check.h"

static void write_elements(const tw_tensor *tensor) {
  tw_tensor *copy;
  tw_view view;
  OK(tw_tensor_convert, tensor, tw_tensor_describe(tensor).dtype, &copy);
  OK(tw_tensor_data, copy, &view);
  size_t count = 1;
  for (int dim = 0; dim < view.ndim; ++dim) count *= (size_t)view.shape[dim];
  CHECK(fwrite(view.data, tw_dtype_size(view.dtype), count, stdout) == count);
  tw_tensor_release(copy);
}

static void write_layer(const tw_checkpoint *checkpoint) {
  enum { kStored, kWeight, kBias, kPositions, kInput, kOutput, kCount };
  tw_tensor *tensors[kCount];
  tw_view views[kCount];
  tw_linear *layer;
  OK(tw_checkpoint_find, checkpoint, tw_cstr("h.0.mlp.c_fc.weight"), &tensors[kStored]);
  OK(tw_checkpoint_find, checkpoint, tw_cstr("h.0.mlp.c_fc.bias"), &tensors[kBias]);
  OK(tw_checkpoint_find, checkpoint, tw_cstr("wpe.weight"), &tensors[kPositions]);
  OK(tw_tensor_permute, tensors[kStored], 2, ((int64_t[]){1, 0}), &tensors[kWeight]);
  OK(tw_tensor_slice, tensors[kPositions], 0, 0, 8, 1, &tensors[kInput]);
  const int64_t shape[] = {8, tw_tensor_describe(tensors[kBias]).shape[0]};
  OK(tw_tensor_empty, TW_FLOAT32, 2, shape, &tensors[kOutput]);
  for (int i = 0; i < kCount; ++i) OK(tw_tensor_data, tensors[i], &views[i]);

  const tw_linear_options options = {.size = sizeof options, .activation = TW_GELU_TANH};
  OK(tw_linear_new, &views[kWeight], &views[kBias], &options, &layer);
  OK(tw_linear_apply, layer, &views[kInput], &views[kOutput], NULL);
  write_elements(tensors[kOutput]);
  tw_linear_free(layer);
  for (int i = 0; i < kCount; ++i) tw_tensor_release(tensors[i]);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  tw_checkpoint *checkpoint;
  OK(tw_checkpoint_open, argv[1], NULL, &checkpoint);
  for (size_t i = 0; i < tw_checkpoint_count(checkpoint); ++i) {
    tw_tensor *tensor;
    OK(tw_checkpoint_tensor, checkpoint, i, &tensor);
    const tw_view view = tw_tensor_describe(tensor);
    printf("%s %s", tw_checkpoint_name(checkpoint, i).data, tw_dtype_name(view.dtype));
    for (int dim = 0; dim < view.ndim; ++dim) printf(" %" PRId64, view.shape[dim]);
    printf("\n");
    write_elements(tensor);
    tw_tensor_release(tensor);
  }
  write_layer(checkpoint);
  tw_checkpoint_close(checkpoint);
  return 0;
}
