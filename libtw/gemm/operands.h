// Brings checked views of any layout into the form that the driver takes, copying those that need
// it.
#pragma once

#include "core/bytes.h"
#include "core/cpu.h"
#include "core/view.h"

namespace tw::gemm {

struct Settings {
  Isa isa;
  tw_activation activation;
  int max_threads;
};

// Throws for a value that names no kernel or no activation.
Settings checked_settings(const char *kernel, tw_activation activation, int max_threads);
int checked_thread_cap(int max_threads);

// Whether a kernel can read the elements where they are, as `dtype`.
bool is_usable(const View &view, tw_dtype dtype);

// Points `view` at a copy with contiguous rows, and returns its memory. Rows that the view only
// repeats are copied once.
Bytes replace_by_copy(View &view, tw_dtype dtype, int max_threads);

void insert_unit_dim(View &view, int position);

// A, B and C have at least two dimensions, and those before the last two broadcast to C's. The bias
// broadcasts to C. Any view may be in a dtype other than the one that the sums are in.
struct Operands {
  tw_dtype sum_dtype;
  double alpha, beta;
  View a, b, c;
  std::optional<View> bias;
  bool b_is_packed;
};

void multiply(Operands operands, const Settings &settings);

}  // namespace tw::gemm
