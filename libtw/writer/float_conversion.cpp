#include "writer/float_conversion.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>

#include "backend/cpu/copy.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr int64_t kMaxCounters = 64 << 10;  // the most elements in a counter tensor

// The smallest magnitude that overflows `dtype`. For a dtype that saturates, it is the magnitude
// from which the distance to the largest finite number exceeds the rounding error.
double overflow_threshold(tw_dtype dtype) {
  switch (dtype) {
    case TW_FLOAT32: return 0x1p128 - 0x1p103;
    case TW_BFLOAT16: return 0x1p128 - 0x1p119;
    case TW_FLOAT16: return 65520;
    case TW_FLOAT8_E4M3FN: return 464;
    case TW_FLOAT8_E4M3FNUZ: return 248;
    case TW_FLOAT8_E5M2:
    case TW_FLOAT8_E5M2FNUZ: return 61440;
    case TW_FLOAT8_E8M0FNU: return 0x1.8p127;
    default: return std::numeric_limits<double>::infinity();
  }
}

bool has_counter_name(std::string_view name) {
  constexpr std::string_view kLastWords[] = {"step", "steps",     "count",      "counter", "epoch",
                                             "iter", "iteration", "iterations", "updates"};
  return std::ranges::count(kLastWords, name.substr(name.find_last_of("._/") + 1)) > 0;
}

bool is_counter(std::string_view name, const Tensor &tensor) {
  const View &layout = tensor.layout();
  if (layout.ndim() > 0 && !(has_counter_name(name) && layout.count() <= kMaxCounters))
    return false;
  std::vector<double> values(layout.count());
  tensor.read_into(
      c_order_view(reinterpret_cast<std::byte *>(values.data()), TW_FLOAT64, layout.shape));
  return !values.empty() && std::ranges::all_of(values, [](double value) {
    return std::abs(value) <= 0x1p53 && value == std::trunc(value);
  });
}

}  // namespace

void check_float_dtype(tw_dtype float_dtype) {
  if (float_dtype == TW_DTYPE_UNKNOWN) return;
  check_dtype(float_dtype);
  if (info(float_dtype).kind != DTypeKind::Float) {
    fail(TW_ERR_DTYPE, "floating-point tensors can be saved in another float dtype, not in ",
         info(float_dtype).name);
  }
}

tw_dtype saved_dtype(std::string_view name, const Tensor &tensor, tw_dtype float_dtype) {
  const tw_dtype own = tensor.layout().dtype;
  if (float_dtype == TW_DTYPE_UNKNOWN || info(own).kind != DTypeKind::Float) return own;
  return RangeCheck::is_needed(own, float_dtype) && is_counter(name, tensor) ? own : float_dtype;
}

bool RangeCheck::is_needed(tw_dtype from, tw_dtype to) {
  const bool widens =
      info(to).size > info(from).size && !(from == TW_FLOAT8_E8M0FNU && to == TW_FLOAT16);
  return from != to && !widens;
}

int64_t RangeCheck::operator()(std::string_view name, const View &before, const View &after) {
  return before.dtype == TW_FLOAT64 ? compare<double>(name, before, after, TW_FLOAT64)
                                    : compare<float>(name, before, after, TW_FLOAT32);
}

template <class Wide>
int64_t RangeCheck::compare(std::string_view name, const View &before, const View &after,
                            tw_dtype wide) {
  const int64_t size = before.count() * int64_t{sizeof(Wide)};
  if (scratch_.size < 2 * size) scratch_ = allocate(2 * size);
  const auto widened = [&](const View &view, int64_t place) {
    std::byte *data = scratch_.data + place * size;
    copy(view, c_order_view(data, wide, view.shape));
    return reinterpret_cast<const Wide *>(data);
  };
  const Wide *old_values = widened(before, 0), *new_values = widened(after, 1);
  const auto threshold = static_cast<Wide>(overflow_threshold(after.dtype));
  const Wide lower_threshold = after.dtype == TW_FLOAT8_E8M0FNU ? 0 : -threshold;
  // An infinity is in range if the dtype preserves it. This test has no branches, so that the loop
  // below is vectorised.
  const auto is_outside = [&](int64_t i) {
    const Wide value = old_values[i];
    return ((value >= threshold) | (value <= lower_threshold)) & (value != new_values[i]);
  };
  int outside = 0, zeroed = 0;
  for (int64_t i = 0, count = before.count(); i < count; ++i) {
    outside |= is_outside(i);
    zeroed += (old_values[i] != 0) & (new_values[i] == 0);
  }
  if (!outside) return zeroed;

  int64_t first = 0;
  while (!is_outside(first)) ++first;
  char number[32];
  std::snprintf(number, sizeof number, "%g", static_cast<double>(old_values[first]));
  fail(TW_ERR_DTYPE, "the tensor ", quote(name), " holds ", number,
       ", which is outside the range of ", info(after.dtype).name,
       "; choose a wider dtype, or leave the tensor out");
}

}  // namespace tw
