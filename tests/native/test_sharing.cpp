// Many threads use one checkpoint and one provider at once. It is at its best under TSan.
#include <unistd.h>

#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "check.h"

namespace {

constexpr int64_t kRows = 64, kColumns = 16384;

// The rows of one matrix, each a view of the same storage, and then the matrix.
void save_rows(const std::string &path) {
  std::vector<float> numbers(kRows * kColumns);
  std::iota(numbers.begin(), numbers.end(), 0.0f);
  const int64_t shape[] = {kRows, kColumns};
  const tw_view view{numbers.data(), shape, nullptr, 2, TW_FLOAT32, {}, 0};
  std::vector<tw_tensor *> tensors(kRows + 1);
  std::vector<std::string> texts;
  std::vector<tw_str> names;
  OK(tw_tensor_wrap, &view, nullptr, &tensors.back());
  for (int64_t row = 0; row < kRows; ++row)
    OK(tw_tensor_index, tensors.back(), 0, row, &tensors[row]);
  for (int64_t i = 0; i <= kRows; ++i) texts.push_back(std::to_string(i));
  for (const std::string &text : texts) names.push_back(tw_cstr(text.c_str()));
  OK(tw_save, path.c_str(), tensors.size(), names.data(), tensors.data(), nullptr);
  for (tw_tensor *tensor : tensors) tw_tensor_release(tensor);
}

void use(const tw_checkpoint *checkpoint, tw_params *params, int thread) {
  for (int64_t row = thread; row < kRows; row += 3) {
    tw_tensor *tensor, *copy;
    tw_view view;
    OK(tw_checkpoint_tensor, checkpoint, row, &tensor);
    OK(tw_tensor_convert, tensor, TW_FLOAT32, &copy);
    OK(tw_tensor_data, row % 2 ? tensor : copy, &view);
    CHECK(static_cast<float *>(view.data)[1] == static_cast<float>(row * kColumns + 1));
    OK(tw_params_set, params, tw_cstr("row"), &view);
    tw_tensor_release(tensor);
    tw_tensor_release(copy);
  }
  size_t count;
  const tw_scalar *scalars;
  tw_tree *tree;
  OK(tw_checkpoint_metadata, checkpoint, &scalars, &count);
  OK(tw_checkpoint_tied_to, checkpoint, 1, &count);
  OK(tw_checkpoint_verify, checkpoint, &count);
  CHECK(count == 4);
  OK(tw_checkpoint_tree, checkpoint, nullptr, &tree);
  CHECK(tw_tree_root(tree)->count == 2 * (kRows + 1));
  tw_tree_free(tree);
  OK(tw_params_load, params, checkpoint, nullptr);
}

}  // namespace

int main() {
  const std::string path = "sharing-" + std::to_string(getpid()) + ".pt";
  OK(tw_set_num_threads, 3);
  save_rows(path);
  tw_checkpoint *checkpoint;
  tw_params *params;
  OK(tw_checkpoint_open, path.c_str(), nullptr, &checkpoint);
  unlink(path.c_str());
  OK(tw_params_new, TW_FLOAT64, &params);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 8; ++thread)
      threads.emplace_back(use, checkpoint, params, thread);
  }
  CHECK(tw_params_count(params) == kRows + 2);
  tw_params_free(params);
  tw_checkpoint_close(checkpoint);
}
