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

static tw_error err;

static void check(tw_status status) {
  if (status == TW_OK) return;
  fprintf(stderr, "%s\n", err.message);
  exit(1);
}

static tw_view view_of(const tw_tensor *tensor) {
  tw_view view;
  check(tw_tensor_data(tensor, &view, &err));
  return view;
}

static void list(const tw_checkpoint *checkpoint) {
  for (size_t i = 0; i < tw_checkpoint_count(checkpoint); ++i) {
    tw_tensor *tensor;
    check(tw_checkpoint_tensor(checkpoint, i, &tensor, &err));
    const tw_view view = tw_tensor_describe(tensor);
    printf("%-14s %s", tw_checkpoint_name(checkpoint, i).data, tw_dtype_name(view.dtype));
    for (int dim = 0; dim < view.ndim; ++dim)
      printf("%s%" PRId64, dim ? " x " : " ", view.shape[dim]);
    printf("\n");
    tw_tensor_release(tensor);
  }
}

static tw_tensor *load(const tw_checkpoint *checkpoint, const char *name, tw_dtype dtype) {
  tw_tensor *stored, *converted;
  check(tw_checkpoint_find(checkpoint, tw_cstr(name), &stored, &err));
  check(tw_tensor_convert(stored, dtype, &converted, &err));
  tw_tensor_release(stored);
  return converted;
}

typedef struct {
  tw_linear *linear;
  tw_tensor *result;
} Layer;

static Layer load_layer(const tw_checkpoint *model, const char *weight_name, const char *bias_name,
                        tw_activation activation, int64_t rows) {
  tw_tensor *weight, *bias;
  check(tw_checkpoint_find(model, tw_cstr(weight_name), &weight, &err));
  check(tw_checkpoint_find(model, tw_cstr(bias_name), &bias, &err));
  const tw_view w = view_of(weight), b = view_of(bias);
  const tw_linear_options options = {.size = sizeof options, .activation = activation};
  Layer layer;
  check(tw_linear_new(&w, &b, &options, &layer.linear, &err));
  check(tw_tensor_empty(TW_FLOAT32, 2, (int64_t[]){rows, w.shape[0]}, &layer.result, &err));
  tw_tensor_release(weight);
  tw_tensor_release(bias);
  return layer;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int64_t count_right(tw_view scores, const int64_t *labels) {
  int64_t right = 0;
  for (int64_t row = 0; row < scores.shape[0]; ++row) {
    const float *score = (const float *)scores.data + row * scores.shape[1];
    int64_t best = 0;
    for (int64_t digit = 1; digit < scores.shape[1]; ++digit) {
      if (score[digit] > score[best]) best = digit;
    }
    right += best == labels[row];
  }
  return right;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s model.pt held_out.pt\n", argv[0]);
    return 2;
  }
  tw_checkpoint *model, *data;
  check(tw_checkpoint_open(argv[1], NULL, &model, &err));
  check(tw_checkpoint_open(argv[2], NULL, &data, &err));
  list(model);
  tw_tensor *images = load(data, "images", TW_FLOAT32), *labels = load(data, "labels", TW_INT64);
  const tw_view x = view_of(images);
  const int64_t rows = x.shape[0];
  const Layer hidden = load_layer(model, "hidden.weight", "hidden.bias", TW_GELU, rows);
  const Layer output = load_layer(model, "output.weight", "output.bias", TW_ACTIVATION_NONE, rows);
  tw_checkpoint_close(model);
  tw_checkpoint_close(data);

  const tw_view h = view_of(hidden.result), scores = view_of(output.result);
  const double start = now();
  for (int i = 0; i < kRepeats; ++i) {
    check(tw_linear_apply(hidden.linear, &x, &h, NULL, &err));
    check(tw_linear_apply(output.linear, &h, &scores, NULL, &err));
  }
  const double seconds = (now() - start) / kRepeats;
  const double right = (double)count_right(scores, view_of(labels).data);
  printf("accuracy: %.1f%% of %" PRId64 " held-out images\n", 100 * right / (double)rows, rows);
  printf("speed: %.0f images a second\n", (double)rows / seconds);

  tw_linear_free(hidden.linear);
  tw_linear_free(output.linear);
  tw_tensor_release(hidden.result);
  tw_tensor_release(output.result);
  tw_tensor_release(images);
  tw_tensor_release(labels);
  return 0;
}
