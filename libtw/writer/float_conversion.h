// Saving floating-point tensors in another dtype, without changing what they mean.
#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace tw {

// Throws unless `float_dtype` is a float dtype, or TW_DTYPE_UNKNOWN, which converts nothing.
void check_float_dtype(tw_dtype float_dtype);

// The dtype that a tensor is saved in. A counter, such as Adam's `step`, is never narrowed: it
// would be rounded, or would stop counting once training resumed.
tw_dtype saved_dtype(std::string_view name, const Tensor &tensor, tw_dtype float_dtype);

// Compares elements before and after their conversion.
class RangeCheck {
 public:
  // Whether `to` may lack the range for an element of `from`.
  static bool is_needed(tw_dtype from, tw_dtype to);

  // Throws, naming the tensor, if an element of `before` is outside the range of `after`'s dtype.
  // Returns how many elements were rounded to zero.
  int64_t operator()(std::string_view name, const View &before, const View &after);

 private:
  template <class Wide>
  int64_t compare(std::string_view name, const View &before, const View &after, tw_dtype wide);

  Bytes scratch_;
};

}  // namespace tw
