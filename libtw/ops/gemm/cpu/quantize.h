// Quantizes a matrix of floats, a few rows at a time.
#pragma once

#include <functional>

#include "core/quantized.h"
#include "tw.h"

namespace tw::gemm {

// Writes `count` rows of a matrix, from row `first` on, as float32 in C order. Several threads may
// call it at once.
using RowReader = std::function<void(int64_t first, int64_t count, float *into)>;

// Returns a matrix that calls `read` and rounds the rows to `dtype` whenever its codes are read. A
// read throws if a value isn't finite. This function throws unless `dtype` is TW_INT4 or TW_INT8.
Quantized quantize(int64_t rows, int64_t columns, RowReader read, tw_dtype dtype);

// The same for codes of 4 to 8 bits. Each block of 32 values in a row has a scale, and no offset.
Quantized quantize_to_bits(int64_t rows, int64_t columns, RowReader read, int bits);

}  // namespace tw::gemm
