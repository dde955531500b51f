/* Lists a trained checkpoint, and classifies held-out digits with it.
 *
 *     cc demo.c $(tw config --cflags --libs) -o demo && ./demo ../model.pt ../held_out.pt */
#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tw.h>

enum { kRepeats = 20 };

typedef struct {
  tw_linear *linear;
  tw_tensor *result; /* holds the layer's output for all of the images */
  tw_view y;         /* the elements of `result` */
} Layer;

static tw_status list(const tw_checkpoint *checkpoint, tw_error *err) {
  for (size_t i = 0; i < tw_checkpoint_count(checkpoint); ++i) {
    tw_tensor *tensor;
    if (tw_checkpoint_tensor(checkpoint, i, &tensor, err) != TW_OK) return err->status;
    const tw_view view = tw_tensor_describe(tensor);
    printf("%-14s %s", tw_checkpoint_name(checkpoint, i).data, tw_dtype_name(view.dtype));
    for (int dim = 0; dim < view.ndim; ++dim) {
      printf("%s%" PRId64, dim ? " x " : " ", view.shape[dim]);
    }
    printf("\n");
    tw_tensor_release(tensor);
  }
  return TW_OK;
}

/* Copies a tensor as `dtype`, and stores the copy and its view. The caller releases the copy. */
static tw_status load(const tw_checkpoint *checkpoint, const char *name, tw_dtype dtype,
                      tw_tensor **copy, tw_view *view, tw_error *err) {
  tw_tensor *stored = NULL;
  tw_status status = tw_checkpoint_find(checkpoint, tw_cstr(name), &stored, err);
  if (status == TW_OK) status = tw_tensor_convert(stored, dtype, copy, err);
  if (status == TW_OK) status = tw_tensor_data(*copy, view, err);
  tw_tensor_release(stored);
  return status;
}

/* Packs a layer, and allocates its output for the input `x`. Call free_layer() even on failure. */
static tw_status load_layer(const tw_checkpoint *model, const char *weight_name,
                            const char *bias_name, tw_activation activation, const tw_view *x,
                            Layer *layer, tw_error *err) {
  const tw_linear_options options = {.size = sizeof options, .activation = activation};
  tw_tensor *weight = NULL;
  tw_tensor *bias = NULL;
  tw_view w;
  tw_view b;
  tw_result y;
  tw_status status = tw_checkpoint_find(model, tw_cstr(weight_name), &weight, err);
  if (status == TW_OK) status = tw_checkpoint_find(model, tw_cstr(bias_name), &bias, err);
  if (status == TW_OK) status = tw_tensor_data(weight, &w, err);
  if (status == TW_OK) status = tw_tensor_data(bias, &b, err);
  if (status == TW_OK) status = tw_linear_new(&w, &b, &options, &layer->linear, err);
  if (status == TW_OK) status = tw_linear_result(layer->linear, x, NULL, &y, err);
  if (status == TW_OK) status = tw_tensor_empty(y.dtype, y.ndim, y.shape, &layer->result, err);
  if (status == TW_OK) status = tw_tensor_data(layer->result, &layer->y, err);
  tw_tensor_release(bias);
  tw_tensor_release(weight);
  return status;
}

static void free_layer(Layer *layer) {
  tw_tensor_release(layer->result);
  tw_linear_free(layer->linear);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Returns the share of the rows of `scores` whose highest score is that of their label. */
static double accuracy(const tw_view *scores, const int64_t *labels) {
  const int64_t rows = scores->shape[0];
  const int64_t classes = scores->shape[1];
  int64_t right = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const float *score = (const float *)scores->data + row * classes;
    int64_t best = 0;
    for (int64_t digit = 1; digit < classes; ++digit) {
      if (score[digit] > score[best]) best = digit;
    }
    if (best == labels[row]) ++right;
  }
  return (double)right / (double)rows;
}

static tw_status classify(const tw_checkpoint *model, const tw_view *images, const int64_t *labels,
                          tw_error *err) {
  Layer hidden = {0};
  Layer output = {0};
  tw_status status =
      load_layer(model, "hidden.weight", "hidden.bias", TW_GELU, images, &hidden, err);
  if (status == TW_OK) {
    status = load_layer(model, "output.weight", "output.bias", TW_ACTIVATION_NONE, &hidden.y,
                        &output, err);
  }

  const double start = now();
  for (int i = 0; i < kRepeats && status == TW_OK; ++i) {
    status = tw_linear_apply(hidden.linear, images, &hidden.y, NULL, err);
    if (status == TW_OK) status = tw_linear_apply(output.linear, &hidden.y, &output.y, NULL, err);
  }
  const double seconds = (now() - start) / kRepeats;

  if (status == TW_OK) {
    const int64_t rows = images->shape[0];
    const double percent = 100 * accuracy(&output.y, labels);
    printf("accuracy: %.1f%% of %" PRId64 " held-out images\n", percent, rows);
    printf("speed: %.0f images a second\n", (double)rows / seconds);
  }
  free_layer(&output);
  free_layer(&hidden);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s model.pt held_out.pt\n", argv[0]);
    return 2;
  }
  tw_error err;
  const char *failure = err.message;
  tw_checkpoint *model = NULL;
  tw_checkpoint *data = NULL;
  tw_tensor *images = NULL;
  tw_tensor *labels = NULL;
  tw_view x;
  tw_view truth;

  if (tw_checkpoint_open(argv[1], NULL, &model, &err) != TW_OK) goto done;
  if (tw_checkpoint_open(argv[2], NULL, &data, &err) != TW_OK) goto done;
  if (list(model, &err) != TW_OK) goto done;
  if (load(data, "images", TW_FLOAT32, &images, &x, &err) != TW_OK) goto done;
  if (load(data, "labels", TW_INT64, &labels, &truth, &err) != TW_OK) goto done;
  if (x.ndim != 2 || truth.ndim != 1 || x.shape[0] != truth.shape[0]) {
    failure = "the data must be a matrix of images, and one label for each row";
    goto done;
  }
  if (classify(model, &x, truth.data, &err) != TW_OK) goto done;
  failure = NULL;

done:
  if (failure) fprintf(stderr, "%s\n", failure);
  tw_tensor_release(labels);
  tw_tensor_release(images);
  tw_checkpoint_close(data);
  tw_checkpoint_close(model);
  return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
