// libFuzzer's entry: opens the input as a checkpoint, and uses all of it.
#include <cstdlib>
#include <cstring>

#include "tw.h"

namespace {

// Every message must be one line that is safe to print, and none may admit a fault.
bool succeeded(tw_status status, const tw_error &err) {
  if (status == TW_OK) return true;
  if (status == TW_ERR_INTERNAL) std::abort();
  for (const char *c = err.message; *c; ++c) {
    if (static_cast<unsigned char>(*c) < 0x20) std::abort();
  }
  return false;
}

void use(const tw_checkpoint *checkpoint) {
  tw_error err;
  size_t count;
  for (size_t i = 0; i < tw_checkpoint_count(checkpoint) && i < 32; ++i) {
    tw_tensor *tensor, *copy;
    tw_view view;
    if (!succeeded(tw_checkpoint_tensor(checkpoint, i, &tensor, &err), err)) continue;
    if (succeeded(tw_tensor_convert(tensor, tw_tensor_describe(tensor).dtype, &copy, &err), err))
      tw_tensor_release(copy);
    succeeded(tw_tensor_data(tensor, &view, &err), err);
    succeeded(tw_checkpoint_tied_to(checkpoint, i, &count, &err), err);
    tw_tensor_release(tensor);
  }
  const tw_scalar *scalars;
  succeeded(tw_checkpoint_metadata(checkpoint, &scalars, &count, &err), err);
  succeeded(tw_checkpoint_verify(checkpoint, &count, &err), err);
  tw_tree_options options{};
  options.size = sizeof options;
  options.flags = TW_TREE_PARTS;
  options.skip = [](void *, tw_str, const char *, tw_error *) -> tw_status { return TW_OK; };
  tw_tree *tree;
  if (succeeded(tw_checkpoint_tree(checkpoint, &options, &tree, &err), err)) tw_tree_free(tree);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // Low limits keep each run short.
  tw_open_options options{};
  options.size = sizeof options;
  options.flags = size % 2 ? TW_OPEN_SALVAGE : 0;
  options.max_paths = 1 << 14;
  options.max_name_bytes = 1 << 10;
  options.max_index_bytes = 4 << 20;
  options.max_expanded_bytes = 1 << 16;
  const tw_owner lent{};
  tw_checkpoint *checkpoint;
  tw_error err;
  if (succeeded(tw_checkpoint_open_memory(data, size, &lent, &options, &checkpoint, &err), err)) {
    use(checkpoint);
    tw_checkpoint_close(checkpoint);
  }
  return 0;
}
