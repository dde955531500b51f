/* Products on a GPU through the C ABI, against plain loops. It needs nothing but libtw.
 *
 * usage: gpu MODEL [large]
 *
 * Operands are small integers, so that every sum is exact and the results must be equal. Without a
 * usable GPU it says why, and exits with 77. */
#include <math.h>
#include <string.h>

#include "../native/check.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const tw_device kCpu = {TW_DEVICE_CPU, 0}, kGpu = {TW_DEVICE_CUDA, 0};
static const tw_stream kStream = 2; /* CU_STREAM_PER_THREAD */

/* A's, B's and C's. */
static const tw_dtype kDTypes[][3] = {
    {TW_FLOAT64, TW_FLOAT64, TW_FLOAT64},    {TW_FLOAT32, TW_FLOAT32, TW_FLOAT32},
    {TW_FLOAT32, TW_BFLOAT16, TW_FLOAT32},   {TW_FLOAT16, TW_FLOAT16, TW_FLOAT16},
    {TW_BFLOAT16, TW_BFLOAT16, TW_BFLOAT16}, {TW_INT8, TW_INT8, TW_INT32}};

/* Every tensor lives until release_all(). */
static tw_tensor *tensors[1024];
static size_t tensor_count;
#define MAKE(function, ...) (must(function(__VA_ARGS__, next_slot(), &error)))

static tw_error error;

static tw_tensor **next_slot(void) {
  CHECK(tensor_count < COUNT(tensors));
  return &tensors[tensor_count];
}

static tw_tensor *must(tw_status status) {
  if (status != TW_OK) fprintf(stderr, "%s\n", error.message);
  CHECK(status == TW_OK);
  return tensors[tensor_count++];
}

static void release_all(void) {
  while (tensor_count > 0) tw_tensor_release(tensors[--tensor_count]);
}

static tw_view view_of(const tw_tensor *tensor) {
  tw_view view;
  OK(tw_tensor_data, tensor, &view);
  return view;
}

static int64_t count_of(const tw_tensor *tensor) {
  const tw_view view = tw_tensor_describe(tensor);
  int64_t count = 1;
  for (int dim = 0; dim < view.ndim; ++dim) count *= view.shape[dim];
  return count;
}

static double *values_of(const tw_tensor *tensor) { return view_of(tensor).data; }

/* Float64 on the CPU, from -3 to 4. */
static tw_tensor *random_array(int32_t ndim, const int64_t *shape) {
  static uint32_t seed = 1;
  tw_tensor *const tensor = MAKE(tw_tensor_empty, TW_FLOAT64, ndim, shape);
  double *const values = values_of(tensor);
  for (int64_t i = count_of(tensor); i-- > 0;) {
    seed = seed * 1664525 + 1013904223;
    values[i] = (int)(seed >> 29) - 3;
  }
  return tensor;
}

static tw_tensor *random_matrix(int64_t rows, int64_t columns) {
  return random_array(2, (int64_t[]){rows, columns});
}

static tw_tensor *transpose(const tw_tensor *matrix) {
  return MAKE(tw_tensor_permute, matrix, 2, ((int64_t[]){1, 0}));
}

static tw_tensor *upload(const tw_tensor *tensor, tw_dtype dtype) {
  return MAKE(tw_tensor_copy_to, tensor, kGpu, dtype, kStream);
}

static tw_view on_gpu(const tw_tensor *tensor, tw_dtype dtype) {
  return view_of(upload(tensor, dtype));
}

static tw_view by_columns_on_gpu(const tw_tensor *matrix, tw_dtype dtype) {
  return view_of(transpose(upload(transpose(matrix), dtype)));
}

static double *download(const tw_view *view) {
  const tw_tensor *const there = MAKE(tw_tensor_wrap, view, NULL);
  return values_of(MAKE(tw_tensor_copy_to, there, kCpu, TW_FLOAT64, kStream));
}

/* A @ B, where A may have a batch. */
static tw_tensor *plain_product(const tw_tensor *a, const tw_tensor *b) {
  const tw_view left = view_of(a), right = view_of(b);
  const int64_t k = right.shape[0], n = right.shape[1], rows = count_of(a) / k;
  int64_t shape[TW_MAX_DIMS];
  memcpy(shape, left.shape, left.ndim * sizeof *shape);
  shape[left.ndim - 1] = n;
  tw_tensor *const c = MAKE(tw_tensor_empty, TW_FLOAT64, left.ndim, shape);
  const double *const x = left.data, *const y = right.data;
  double *const z = memset(values_of(c), 0, rows * n * sizeof *z);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t d = 0; d < k; ++d) {
      for (int64_t j = 0; j < n; ++j) z[i * n + j] += x[i * k + d] * y[d * n + j];
    }
  }
  return c;
}

/* `exact` is rounded once, as the result should have been. */
static void check_equal(const char *what, const tw_view *found, const tw_tensor *exact) {
  const tw_tensor *const rounded = MAKE(tw_tensor_convert, exact, found->dtype);
  const double *const want = values_of(MAKE(tw_tensor_convert, rounded, TW_FLOAT64));
  const double *const have = download(found);
  for (int64_t i = count_of(exact); i-- > 0;) {
    if (have[i] == want[i]) continue;
    fprintf(stderr, "%s in %s: element %lld is %g, not %g\n", what, tw_dtype_name(found->dtype),
            (long long)i, have[i], want[i]);
    exit(1);
  }
}

static tw_gemm_options usual_options(void) {
  return (tw_gemm_options){.size = sizeof(tw_gemm_options), .stream = kStream};
}

static void test_dtypes_and_transpositions(int64_t m, int64_t n, int64_t k) {
  const tw_tensor *const a = random_matrix(m, k), *const b = random_matrix(k, n);
  const tw_tensor *const exact = plain_product(a, b), *const noise = random_matrix(m, n);
  const tw_gemm_options options = usual_options();
  for (size_t i = 0; i < COUNT(kDTypes); ++i) {
    for (int layout = 0; layout < 4; ++layout) {
      const tw_view x = (layout & 1 ? by_columns_on_gpu : on_gpu)(a, kDTypes[i][0]);
      const tw_view y = (layout & 2 ? by_columns_on_gpu : on_gpu)(b, kDTypes[i][1]);
      const tw_view z = on_gpu(noise, kDTypes[i][2]);
      OK(tw_gemm, 1, &x, &y, 0, &z, &options);
      check_equal("a product", &z, exact);
    }
  }
  release_all();
}

static void test_a_batch_with_an_epilogue_and_split_k(void) {
  enum { kBatch = 3, kM = 9, kN = 40, kK = 1100 };
  const tw_tensor *const a = random_array(3, (int64_t[]){kBatch, kM, kK});
  const tw_tensor *const c = random_array(3, (int64_t[]){kBatch, kM, kN});
  const tw_tensor *const b = random_matrix(kK, kN), *const bias = random_matrix(1, kN);
  const tw_tensor *const exact = plain_product(a, b);
  double *const want = values_of(exact);
  for (int i = 0; i < kBatch * kM * kN; ++i) {
    const double sum = 0.5 * want[i] - 40 * values_of(c)[i] + values_of(bias)[i % kN];
    want[i] = sum > 0 ? sum : 0;
  }
  const tw_tensor *const each_b = MAKE(tw_tensor_expand, b, 3, ((int64_t[]){kBatch, kK, kN}));
  const tw_view x = on_gpu(a, TW_FLOAT16), y = on_gpu(each_b, TW_FLOAT16);
  const tw_view z = on_gpu(c, TW_FLOAT16), addend = on_gpu(bias, TW_FLOAT16);
  const char *kernel;
  int32_t splits;
  OK(tw_cuda_get_plan, &x, &y, 0, &kernel, &splits);
  CHECK(strncmp(kernel, "tensor_float16", 14) == 0 && splits > 1);
  tw_gemm_options options = usual_options();
  options.bias = &addend;
  options.activation = TW_RELU;
  OK(tw_gemm, 0.5, &x, &y, -40, &z, &options);
  check_equal("a batch", &z, exact);
  release_all();
}

static void test_gather_and_scatter(void) {
  enum { kRows = 8, kM = 50, kN = 24, kK = 33 };
  const tw_tensor *const a = random_matrix(kRows, kK), *const b = random_matrix(kK, kN);
  const tw_tensor *const c = random_matrix(kRows, kN), *const rows = plain_product(a, b);
  const tw_tensor *const from = random_array(1, (int64_t[]){kM});
  const tw_tensor *const to = random_array(1, (int64_t[]){kM});
  const tw_view z = on_gpu(c, TW_BFLOAT16);
  for (int i = 0; i < kM; ++i) {
    const int source = (int)(values_of(from)[i] += 3), target = (int)(values_of(to)[i] += 3);
    for (int j = 0; j < kN; ++j) values_of(c)[target * kN + j] += values_of(rows)[source * kN + j];
  }
  const tw_view x = on_gpu(a, TW_BFLOAT16), y = on_gpu(b, TW_BFLOAT16);
  const tw_view gather = on_gpu(from, TW_INT32), scatter = on_gpu(to, TW_INT64);
  tw_gemm_options options = usual_options();
  options.gather = &gather;
  options.scatter = &scatter;
  OK(tw_gemm, 1, &x, &y, 1, &z, &options);
  check_equal("a scatter", &z, c);

  values_of(from)[7] = kRows;
  const tw_view past_the_end = on_gpu(from, TW_INT32);
  options.gather = &past_the_end;
  OK(tw_gemm, 1, &x, &y, 1, &z, &options);
  EXPECT(TW_ERR_INDEX, tw_cuda_synchronize, 0, kStream);
  OK(tw_cuda_synchronize, 0, kStream);
  release_all();
}

static void test_a_layer_from_a_checkpoint(const char *path) {
  tw_checkpoint *model;
  OK(tw_checkpoint_open, path, NULL, &model);
  const tw_tensor *const weight = MAKE(tw_checkpoint_find, model, tw_cstr("hidden.weight"));
  const tw_tensor *const bias = MAKE(tw_checkpoint_find, model, tw_cstr("hidden.bias"));
  tw_checkpoint_close(model);
  const tw_view w = on_gpu(weight, TW_BFLOAT16), addend = on_gpu(bias, TW_FLOAT32);
  const tw_linear_options making = {.size = sizeof making, .stream = kStream};
  tw_linear *layer;
  OK(tw_linear_new, &w, &addend, &making, &layer);

  const int64_t m = 5, n = w.shape[0];
  const tw_tensor *const input = random_matrix(m, w.shape[1]);
  const tw_view x = on_gpu(input, TW_FLOAT32);
  const tw_view y =
      view_of(MAKE(tw_tensor_empty_on, kGpu, TW_FLOAT32, 2, ((int64_t[]){m, n}), kStream));
  const tw_apply_options applying = {.size = sizeof applying, .stream = kStream};
  OK(tw_linear_apply, layer, &x, &y, &applying);
  tw_linear_free(layer);

  const tw_tensor *const columns = transpose(weight);
  const tw_tensor *const wide = MAKE(tw_tensor_convert, columns, TW_FLOAT64);
  const double *const sums = values_of(plain_product(input, wide)), *const have = download(&y);
  const double *const biases = values_of(MAKE(tw_tensor_convert, bias, TW_FLOAT64));
  for (int64_t i = 0; i < m * n; ++i) CHECK(fabs(have[i] - sums[i] - biases[i % n]) < 1e-4);
  release_all();
}

/* The copy within the GPU is only queued, so the read must follow the tensor's stream. */
static void test_loading_and_reading(const char *path) {
  tw_checkpoint *model;
  OK(tw_checkpoint_open, path, NULL, &model);
  tw_tensor *loaded[16];
  CHECK(tw_checkpoint_count(model) <= COUNT(loaded));
  tw_tree_options options = {.size = sizeof options, .device = kGpu, .stream = kStream};
  OK(tw_checkpoint_load, model, &options, loaded);
  for (size_t i = 0; i < tw_checkpoint_count(model); ++i) {
    const tw_tensor *const stored = MAKE(tw_checkpoint_tensor, model, i);
    const tw_tensor *const want = MAKE(tw_tensor_convert, stored, TW_FLOAT64);
    const tw_tensor *const queued = upload(loaded[i], tw_tensor_describe(stored).dtype);
    const tw_view there = view_of(loaded[i]);
    const tw_view have = view_of(random_array(there.ndim, there.shape));
    OK(tw_tensor_read, queued, &have);
    CHECK(there.device.type == TW_DEVICE_CUDA);
    CHECK(memcmp(have.data, values_of(want), count_of(want) * sizeof(double)) == 0);
    tw_tensor_release(loaded[i]);
  }
  tw_tree *tree;
  options.flags = TW_TREE_LAZY;
  EXPECT(TW_ERR_ARGUMENT, tw_checkpoint_tree, model, &options, &tree);
  tw_checkpoint_close(model);
  release_all();
}

/* Each row of the weight holds multiples of one step from -8 to 7, and so is exact in 4 bits. */
static void test_a_quantized_layer(void) {
  float weight[2][4] = {{-8, 7, 3, 0}, {4, -2, 0.5f, 1}}, input[4] = {1, 2, 4, 8};
  const tw_view weights = {
      .data = weight, .dtype = TW_FLOAT32, .ndim = 2, .shape = (int64_t[]){2, 4}};
  const tw_view inputs = {.data = input, .dtype = TW_FLOAT32, .ndim = 1, .shape = (int64_t[]){4}};
  const tw_view w = on_gpu(MAKE(tw_tensor_wrap, &weights, NULL), TW_FLOAT16);
  const tw_view x = on_gpu(MAKE(tw_tensor_wrap, &inputs, NULL), TW_BFLOAT16);
  const tw_view y = view_of(MAKE(tw_tensor_empty_on, kGpu, TW_BFLOAT16, 1, w.shape, kStream));
  tw_linear_options making = {.size = sizeof making, .quantize = TW_INT4, .stream = kStream};
  const tw_apply_options applying = {.size = sizeof applying, .stream = kStream};
  tw_linear *layer;
  OK(tw_linear_new, &w, NULL, &making, &layer);
  OK(tw_linear_apply, layer, &x, &y, &applying);
  tw_linear_free(layer);
  const double *const have = download(&y);
  CHECK(have[0] == 18 && have[1] == 10);

  making.quantize = TW_INT16;
  EXPECT(TW_ERR_ARGUMENT, tw_linear_new, &w, NULL, &making, &layer);
  release_all();
}

static void test_errors(void) {
  const tw_tensor *const square = random_matrix(4, 4);
  const tw_view here = view_of(square), there = on_gpu(square, TW_FLOAT64);
  CHECK(tw_gemm(1, &there, &here, 0, &there, NULL, &error) == TW_ERR_ARGUMENT);
  CHECK(strstr(error.message, "the second operand is on cpu"));
  tw_tensor *none;
  const int64_t too_many = INT64_C(1) << 42;
  EXPECT(TW_ERR_MEMORY, tw_tensor_empty_on, kGpu, TW_INT8, 1, &too_many, kStream, &none);
  EXPECT(TW_ERR_ARGUMENT, tw_cuda_warm_up, 99);
  EXPECT(TW_ERR_ARGUMENT, tw_cuda_device_count, NULL);
  check_equal("a copy after errors", &there, square);
  release_all();
}

int main(int argc, char **argv) {
  CHECK(argc >= 2);
  if (tw_cuda_warm_up(0, &error) != TW_OK) {
    printf("%s: %s\n", error.status == TW_ERR_UNSUPPORTED ? "skipped" : "failed", error.message);
    return error.status == TW_ERR_UNSUPPORTED ? 77 : 1;
  }
  test_dtypes_and_transpositions(3, 37, 130);
  test_dtypes_and_transpositions(70, 72, 48);
  if (argc > 2) {
    test_dtypes_and_transpositions(2048, 2304, 512);
    test_dtypes_and_transpositions(1031, 1027, 1025);
    test_dtypes_and_transpositions(4, 4096, 4096);
  }
  test_a_batch_with_an_epilogue_and_split_k();
  test_gather_and_scatter();
  test_a_layer_from_a_checkpoint(argv[1]);
  test_loading_and_reading(argv[1]);
  test_a_quantized_layer();
  test_errors();
  const tw_cuda_properties *gpu;
  OK(tw_cuda_describe, 0, &gpu);
  printf("passed on %s\n", gpu->name);
  return 0;
}
