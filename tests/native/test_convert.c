/* float16 against the compiler's own, so that it is checked on machines where torch can't run. */
#include <math.h>
#include <string.h>

#include "check.h"

#ifdef __FLT16_MAX__

__extension__ typedef _Float16 Half;

enum { kCount = 1 << 16 };

static void convert(void *from, tw_dtype from_dtype, void *to, tw_dtype to_dtype) {
  const int64_t shape[] = {kCount};
  const tw_view source = {.data = from, .shape = shape, .ndim = 1, .dtype = from_dtype};
  const tw_view destination = {.data = to, .shape = shape, .ndim = 1, .dtype = to_dtype};
  tw_tensor *tensor;
  OK(tw_tensor_wrap, &source, NULL, &tensor);
  OK(tw_tensor_read, tensor, &destination);
  tw_tensor_release(tensor);
}

static int same(double a, double b) { return isnan(a) ? isnan(b) : memcmp(&a, &b, sizeof a) == 0; }

int main(void) {
  static uint16_t bits[kCount];
  static Half halves[kCount], rounded[kCount];
  static double wide[kCount], near_ties[kCount];
  for (int i = 0; i < kCount; ++i) bits[i] = (uint16_t)i;
  memcpy(halves, bits, sizeof halves);
  convert(halves, TW_FLOAT16, wide, TW_FLOAT64);
  for (int i = 0; i < kCount; ++i) CHECK(same(wide[i], halves[i]));

  for (int side = -1; side <= 1; ++side) {
    for (int i = 0; i + 1 < kCount; ++i)
      near_ties[i] = (wide[i] + wide[i + 1]) / 2 * (1 + side * 1e-12);
    convert(near_ties, TW_FLOAT64, rounded, TW_FLOAT16);
    for (int i = 0; i < kCount; ++i) CHECK(same(rounded[i], (Half)near_ties[i]));
  }
  return 0;
}

#else

int main(void) {
  puts("this compiler has no _Float16 to compare with");
  return 77;
}

#endif
