/* Multiplies 2 x 1024 ones by 1024 x 24 ones on a GPU, checks the result, and prints the plan.
 * With an argument, it warms the GPU up first. */
#include <stdio.h>
#include <stdlib.h>
#include <tw.h>

enum { kM = 2, kN = 24, kK = 1024 };

static tw_error err;

static void check(tw_status status) {
  if (status == TW_OK) return;
  fprintf(stderr, "%s\n", err.message);
  exit(1);
}

static tw_tensor *ones(int64_t rows, int64_t columns, tw_view *view) {
  float one = 1;
  const int64_t shape[] = {rows, columns}, strides[] = {0, 0};
  const tw_view source = {
      .data = &one, .dtype = TW_FLOAT32, .ndim = 2, .shape = shape, .strides = strides};
  tw_tensor *tensor;
  check(tw_tensor_empty_on((tw_device){TW_DEVICE_CUDA, 0}, TW_FLOAT32, 2, shape, 0, &tensor, &err));
  check(tw_tensor_data(tensor, view, &err));
  check(tw_copy(&source, view, 0, &err));
  return tensor;
}

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1) check(tw_cuda_warm_up(0, &err));
  tw_view a, b, c;
  tw_tensor *const tensors[] = {ones(kM, kK, &a), ones(kN, kK, &b), ones(kM, kN, &c)};
  b.shape = (int64_t[]){kK, kN};
  b.strides = (int64_t[]){1, kK};
  check(tw_gemm(1, &a, &b, 0, &c, NULL, &err));

  float values[kM * kN];
  const tw_view result = {.data = values, .dtype = TW_FLOAT32, .ndim = 2, .shape = c.shape};
  check(tw_copy(&c, &result, 0, &err));
  for (int i = 0; i < kM * kN; ++i) {
    if (values[i] != kK) return 2;
  }
  const char *kernel;
  int32_t splits;
  check(tw_cuda_get_plan(&a, &b, 0, &kernel, &splits, &err));
  printf("%s %d\n", kernel, (int)splits);
  for (int i = 0; i < 3; ++i) tw_tensor_release(tensors[i]);
  return 0;
}
