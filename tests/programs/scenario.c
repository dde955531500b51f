/* The provider scenario of test_languages.py. usage: scenario FIRST SECOND */
#include <inttypes.h>
#include <string.h>

#include "../native/check.h"

static tw_status strip_prefix(void *context, tw_str name, tw_str *mapped, tw_error *err) {
  (void)err;
  const size_t size = strlen(context);
  if (strncmp(name.data, context, size) == 0)
    *mapped = (tw_str){name.data + size, name.size - size};
  return TW_OK;
}

static void set_vector(tw_params *params, const char *name, void *data, int64_t size) {
  const tw_view view = {.data = data, .shape = &size, .ndim = 1, .dtype = TW_FLOAT64};
  OK(tw_params_set, params, tw_cstr(name), &view);
}

static tw_status split_qk(void *context, tw_params *params, tw_error *err) {
  (void)context;
  tw_tensor *qk;
  tw_view view;
  if (tw_params_pop(params, tw_cstr("qk"), &qk, err) == TW_ERR_NOT_FOUND) return TW_OK;
  OK(tw_tensor_data, qk, &view);
  set_vector(params, "q", view.data, view.shape[1]);
  set_vector(params, "k", (double *)view.data + view.shape[1], view.shape[1]);
  tw_tensor_release(qk);
  return TW_OK;
}

static tw_status print(void *context, tw_str name, tw_tensor *value, tw_error *err) {
  (void)context;
  tw_view view;
  int64_t count = 1;
  if (tw_tensor_data(value, &view, err) != TW_OK) return err->status;
  printf("%s", name.data);
  for (int dim = 0; dim < view.ndim; count *= view.shape[dim++])
    printf(" %" PRId64, view.shape[dim]);
  printf(":");
  for (int64_t i = 0; i < count; ++i) printf(" %g", ((const double *)view.data)[i]);
  printf("\n");
  return TW_OK;
}

static void load(tw_params *params, const char *path) {
  const tw_load_options options = {.size = sizeof options,
                                   .map_name = strip_prefix,
                                   .preprocess = split_qk,
                                   .context = "model."};
  tw_checkpoint *checkpoint;
  OK(tw_checkpoint_open, path, NULL, &checkpoint);
  OK(tw_params_load, params, checkpoint, &options);
  tw_checkpoint_close(checkpoint);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  tw_params *params;
  tw_tensor *tensor;
  tw_view view;
  OK(tw_params_new, TW_FLOAT64, &params);
  load(params, argv[1]);
  set_vector(params, "model.extra", (double[]){7, 8}, 2);
  OK(tw_params_get, params, tw_cstr("embed"), &tensor);
  OK(tw_tensor_data, tensor, &view);
  *(double *)view.data = 100;
  tw_tensor_release(tensor);
  OK(tw_params_pop, params, tw_cstr("scale"), &tensor);
  OK(print, NULL, tw_cstr("popped"), tensor);
  tw_tensor_release(tensor);
  OK(tw_params_delete, params, tw_cstr("mask"));
  load(params, argv[2]);
  OK(tw_params_iterate, params, print, NULL);
  tw_params_free(params);
  return 0;
}
