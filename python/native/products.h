/* The products, on tensor handles given by address. Each call through cffi lets go of the GIL,
 * which is slow to get back beside a busy thread, so these fetch the views and multiply in one
 * call. */
#ifndef TWPY_PRODUCTS_H
#define TWPY_PRODUCTS_H

#include "tw.h"

/* A `bias` of 0 is none. */
tw_status twpy_gemm(double alpha, uintptr_t a, uintptr_t b, double beta, uintptr_t c,
                    uintptr_t bias, tw_activation activation, const char *kernel, tw_error *err);

tw_status twpy_linear_apply(const tw_linear *layer, uintptr_t x, uintptr_t y, tw_error *err);

#endif
