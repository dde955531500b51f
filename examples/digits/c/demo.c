/* Classifies held-out digits with an exported model.
 *
 *     cc demo.c $(tw config --cflags --libs) -o demo && ./demo ../model.pt2 ../held_out.pt
 *
 * CMakeLists.txt builds it without Python. */
#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tw.h>

enum { kRepeats = 20, kDigits = 10 };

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

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Returns the share of the rows whose most probable digit is their label. */
static double accuracy(const float *probabilities, const int64_t *labels, int64_t rows) {
  int64_t right = 0;
  for (int64_t row = 0; row < rows; ++row, probabilities += kDigits) {
    int best = 0;
    for (int digit = 1; digit < kDigits; ++digit) {
      if (probabilities[digit] > probabilities[best]) best = digit;
    }
    if (best == labels[row]) ++right;
  }
  return (double)right / (double)rows;
}

static tw_status classify(tw_model *model, const tw_view *images, const int64_t *labels,
                          tw_error *err) {
  const int64_t rows = images->shape[0];
  tw_tensor *probabilities = NULL;
  tw_view y;
  tw_status status =
      tw_tensor_empty(TW_FLOAT32, 2, (int64_t[]){rows, kDigits}, &probabilities, err);
  if (status == TW_OK) status = tw_tensor_data(probabilities, &y, err);

  /* Only the first of these runs allocates memory. */
  const double start = now();
  for (int i = 0; i < kRepeats && status == TW_OK; ++i) {
    status = tw_model_run_into(model, images, 1, &y, 1, NULL, err);
  }
  const double seconds = (now() - start) / kRepeats;

  if (status == TW_OK) {
    const double percent = 100 * accuracy(y.data, labels, rows);
    printf("accuracy: %.1f%% of %" PRId64 " held-out images\n", percent, rows);
    printf("speed: %.0f images a second\n", (double)rows / seconds);
  }
  tw_tensor_release(probabilities);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s model.pt2 held_out.pt\n", argv[0]);
    return 2;
  }
  tw_error err;
  const char *failure = err.message;
  tw_model *model = NULL;
  tw_checkpoint *data = NULL;
  tw_tensor *images = NULL;
  tw_tensor *labels = NULL;
  tw_view x;
  tw_view truth;

  if (tw_model_open(argv[1], NULL, &model, &err) != TW_OK) goto done;
  if (tw_checkpoint_open(argv[2], NULL, &data, &err) != TW_OK) goto done;
  if (load(data, "images", TW_UINT8, &images, &x, &err) != TW_OK) goto done;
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
  tw_model_free(model);
  return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
