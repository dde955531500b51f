#include "products.h"

static tw_status fetch(int count, const uintptr_t *tensors, tw_view *views, tw_error *err) {
  tw_status status = TW_OK;
  for (int i = 0; i < count && status == TW_OK; ++i) {
    status = tw_tensor_data((const tw_tensor *)tensors[i], &views[i], err);
  }
  return status;
}

tw_status twpy_gemm(double alpha, uintptr_t a, uintptr_t b, double beta, uintptr_t c,
                    uintptr_t bias, tw_activation activation, const char *kernel, tw_error *err) {
  tw_view views[4];
  const tw_status status = fetch(bias ? 4 : 3, (uintptr_t[]){a, b, c, bias}, views, err);
  if (status != TW_OK) return status;
  const tw_gemm_options options = {.size = sizeof options,
                                   .bias = bias ? &views[3] : NULL,
                                   .kernel = kernel,
                                   .activation = activation};
  return tw_gemm(alpha, &views[0], &views[1], beta, &views[2], &options, err);
}

tw_status twpy_linear_apply(const tw_linear *layer, uintptr_t x, uintptr_t y, tw_error *err) {
  tw_view views[2];
  const tw_status status = fetch(2, (uintptr_t[]){x, y}, views, err);
  return status != TW_OK ? status : tw_linear_apply(layer, &views[0], &views[1], NULL, err);
}
