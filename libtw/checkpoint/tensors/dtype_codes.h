// What the file formats call each dtype, for reading and for writing.
#pragma once

#include <string_view>

#include "tw.h"

namespace tw {

// Each gives TW_DTYPE_UNKNOWN, or an empty code, where there is no match.

// NumPy's codes are given without the byte order, as in "f4".
tw_dtype dtype_of_numpy_code(std::string_view code);
std::string_view numpy_code(tw_dtype dtype);

// safetensors' codes are like "F32". The shape of an "F4" tensor counts single numbers, whereas
// torch's shape counts pairs.
tw_dtype dtype_of_safetensors_code(std::string_view code);
std::string_view safetensors_code(tw_dtype dtype);

// torch's codes are like "Float", as in torch.FloatStorage and torch.FloatTensor. Newer dtypes have
// no such classes.
tw_dtype dtype_of_torch_code(std::string_view code);
std::string_view torch_code(tw_dtype dtype);

// `number` is a ScalarType of torch's export schema, in which 0 is the unknown type.
tw_dtype dtype_of_export_number(int64_t number);

}  // namespace tw
