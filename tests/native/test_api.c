/* The promises of tw.h that only C can test: ownership, NULL, and options from other releases. */
#include <string.h>

#include "check.h"

static void count_release(void *counter) { ++*(int *)counter; }

static float six[] = {0, 1, 2, 3, 4, 5};
static const int64_t kTwoByThree[] = {2, 3};
static const tw_view kMatrix = {.data = six, .shape = kTwoByThree, .ndim = 2, .dtype = TW_FLOAT32};

static void test_an_owner_is_released_once_after_the_last_view(void) {
  int releases = 0;
  tw_tensor *tensor, *row, *imported;
  struct DLManagedTensorVersioned *exported;
  OK(tw_tensor_wrap, &kMatrix, (&(tw_owner){count_release, &releases}), &tensor);
  OK(tw_tensor_index, tensor, 0, 1, &row);
  OK(tw_tensor_to_dlpack, row, &exported);
  tw_tensor_release(tw_tensor_retain(tensor));
  tw_tensor_release(tensor);
  tw_tensor_release(row);
  OK(tw_tensor_from_dlpack, exported, &imported);
  tw_view view;
  OK(tw_tensor_data, imported, &view);
  CHECK(view.data == six + 3 && view.ndim == 1 && releases == 0);
  CHECK(tw_tensor_describe(imported).data == NULL);
  tw_tensor_release(imported);
  CHECK(releases == 1);
}

static void test_an_owner_is_released_on_failure(void) {
  int releases = 0;
  const tw_owner owner = {count_release, &releases};
  tw_tensor *tensor = NULL;
  tw_checkpoint *checkpoint = NULL;
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_wrap, NULL, &owner, &tensor);
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_wrap, &kMatrix, &owner, NULL);
  EXPECT(TW_ERR_FORMAT, tw_checkpoint_open_memory, "junk", 4, &owner, NULL, &checkpoint);
  CHECK(releases == 3 && !tensor && !checkpoint);
}

static void test_lent_memory_lasts_as_long_as_its_tensors(const char *path) {
  static char content[1 << 16];
  FILE *file = fopen(path, "rb");
  CHECK(file);
  const size_t size = fread(content, 1, sizeof content, file);
  fclose(file);

  int releases = 0;
  tw_checkpoint *checkpoint;
  tw_tensor *bias;
  OK(tw_checkpoint_open_memory, content, size, (&(tw_owner){count_release, &releases}), NULL,
     &checkpoint);
  OK(tw_checkpoint_find, checkpoint, tw_cstr("model.bias"), &bias);
  EXPECT(TW_ERR_NOT_FOUND, tw_checkpoint_find, checkpoint, tw_cstr("a"), &bias);
  EXPECT(TW_ERR_INDEX, tw_checkpoint_tensor, checkpoint, 6, &bias);
  CHECK(tw_checkpoint_name(checkpoint, 5).size == 3 && !tw_checkpoint_name(checkpoint, 6).data);
  tw_checkpoint_close(checkpoint);

  tw_view view;
  OK(tw_tensor_data, bias, &view);
  CHECK(((const float *)view.data)[1] == -1 && releases == 0);
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_read, bias, &view); /* it is read-only */
  tw_tensor_release(bias);
  CHECK(releases == 1);
}

static void test_options_from_other_releases(void) {
  float result[2];
  const tw_view x = {
      .data = (float[]){-1, -1, -1}, .shape = kTwoByThree + 1, .ndim = 1, .dtype = TW_FLOAT32};
  const tw_view y = {.data = result, .shape = kTwoByThree, .ndim = 1, .dtype = TW_FLOAT32};
  struct {
    tw_gemm_options known;
    int64_t added;
  } later = {{.size = sizeof later, .activation = TW_RELU}, 0};
  OK(tw_gemm, 1, &kMatrix, &x, 0, &y, &later.known);
  CHECK(result[0] == 0);
  later.added = 1;
  EXPECT(TW_ERR_UNSUPPORTED, tw_gemm, 1, &kMatrix, &x, 0, &y, &later.known);
  later.known.size = offsetof(tw_gemm_options, activation);
  OK(tw_gemm, 1, &kMatrix, &x, 0, &y, &later.known);
  CHECK(result[0] == -3 && result[1] == -12);
  later.known.size = 0;
  EXPECT(TW_ERR_ARGUMENT, tw_gemm, 1, &kMatrix, &x, 0, &y, &later.known);
}

static void test_bad_views(void) {
  tw_tensor *tensor;
  tw_view view = kMatrix;
  view.dtype = 99;
  EXPECT(TW_ERR_DTYPE, tw_tensor_wrap, &view, NULL, &tensor);
  view = kMatrix, view.ndim = TW_MAX_DIMS + 1;
  EXPECT(TW_ERR_SHAPE, tw_tensor_wrap, &view, NULL, &tensor);
  view = kMatrix, view.strides = (int64_t[]){INT64_MIN, 1};
  EXPECT(TW_ERR_SHAPE, tw_tensor_wrap, &view, NULL, &tensor);
  view = kMatrix, view.data = NULL;
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_wrap, &view, NULL, &tensor);

  /* A tensor on a GPU can be described, and is never dereferenced. */
  tw_tensor *copy;
  view = kMatrix, view.data = (void *)16, view.device.type = TW_DEVICE_CUDA;
  OK(tw_tensor_wrap, &view, NULL, &tensor);
  EXPECT(TW_ERR_UNSUPPORTED, tw_tensor_convert, tensor, TW_FLOAT64, &copy);
  EXPECT(TW_ERR_UNSUPPORTED, tw_tensor_read, tensor, &kMatrix);
  EXPECT(TW_ERR_ARGUMENT, tw_gemm, 1, &kMatrix, &view, 0, &kMatrix, NULL);
  tw_tensor_release(tensor);
}

static void test_null_is_an_error_and_never_a_crash(void) {
  tw_tensor *tensor;
  tw_checkpoint *checkpoint;
  CHECK(tw_checkpoint_open(NULL, NULL, &checkpoint, NULL) == TW_ERR_ARGUMENT);
  EXPECT(TW_ERR_ARGUMENT, tw_checkpoint_open_memory, NULL, 1, NULL, NULL, &checkpoint);
  EXPECT(TW_ERR_ARGUMENT, tw_checkpoint_find, NULL, tw_cstr(NULL), &tensor);
  EXPECT(TW_ERR_ARGUMENT, tw_checkpoint_metadata, NULL, NULL, NULL);
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_empty, TW_BOOL, 1, NULL, &tensor);
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_data, NULL, NULL);
  EXPECT(TW_ERR_ARGUMENT, tw_tensor_from_dlpack, NULL, &tensor);
  EXPECT(TW_ERR_ARGUMENT, tw_params_load, NULL, NULL, NULL);
  EXPECT(TW_ERR_ARGUMENT, tw_params_iterate, NULL, NULL, NULL);
  EXPECT(TW_ERR_ARGUMENT, tw_gemm, 1, NULL, NULL, 0, NULL, NULL);
  EXPECT(TW_ERR_ARGUMENT, tw_linear_apply, NULL, &kMatrix, &kMatrix, NULL);
  CHECK(tw_checkpoint_count(NULL) == 0 && !tw_checkpoint_warning(NULL, 0) && !tw_dtype_name(-1));
  tw_tensor_release(NULL);
  tw_checkpoint_close(NULL);
  tw_params_free(NULL);
  tw_linear_free(NULL);
}

static tw_status refuse(void *context, tw_params *params, tw_error *err) {
  CHECK(tw_params_count(params) == 6);
  strcpy(err->message, context);
  return TW_ERR_CALLBACK;
}

static void test_a_callback_reports_its_own_error(const char *path) {
  tw_checkpoint *checkpoint;
  tw_params *params;
  tw_error err;
  OK(tw_checkpoint_open, path, NULL, &checkpoint);
  OK(tw_params_new, TW_FLOAT64, &params);
  const tw_load_options options = {
      .size = sizeof options, .preprocess = refuse, .context = "not\nthese"};
  CHECK(tw_params_load(params, checkpoint, &options, &err) == TW_ERR_CALLBACK);
  CHECK(strcmp(err.message, "not\\nthese") == 0);
  tw_params_free(params);
  tw_checkpoint_close(checkpoint);
}

static tw_status count_bfloat16(void *context, tw_str name, tw_tensor *value, tw_error *err) {
  (void)name;
  (void)err;
  *(int *)context += tw_tensor_describe(value).dtype == TW_BFLOAT16;
  return TW_OK;
}

static void test_selected_parameters_are_not_converted(const char *path) {
  tw_checkpoint *checkpoint;
  int count = 0;
  tw_load_options options = {.size = sizeof options, .context = &count};
  OK(tw_checkpoint_open, path, NULL, &checkpoint);
  EXPECT(TW_ERR_DTYPE, tw_params_select, checkpoint, TW_INT8, &options, count_bfloat16);
  EXPECT(TW_ERR_ARGUMENT, tw_params_select, checkpoint, TW_FLOAT32, &options, NULL);
  EXPECT(TW_ERR_ARGUMENT, tw_params_select, NULL, TW_FLOAT32, &options, count_bfloat16);
  OK(tw_params_select, checkpoint, TW_FLOAT32, &options, count_bfloat16);
  options.preprocess = refuse;
  EXPECT(TW_ERR_ARGUMENT, tw_params_select, checkpoint, TW_FLOAT32, &options, count_bfloat16);
  CHECK(count == 2);
  tw_checkpoint_close(checkpoint);
}

int main(int argc, char **argv) {
  CHECK(argc == 2 && tw_abi_version() == TW_ABI_VERSION);
  test_an_owner_is_released_once_after_the_last_view();
  test_an_owner_is_released_on_failure();
  test_lent_memory_lasts_as_long_as_its_tensors(argv[1]);
  test_options_from_other_releases();
  test_bad_views();
  test_null_is_an_error_and_never_a_crash();
  test_a_callback_reports_its_own_error(argv[1]);
  test_selected_parameters_are_not_converted(argv[1]);
  return 0;
}
