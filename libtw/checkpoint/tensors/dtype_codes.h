// What the file formats call each dtype, for reading and for writing.
#pragma once

#include <string_view>

#include "tw.h"

namespace tw {

// Each gives TW_DTYPE_UNKNOWN, or an empty code, where there is no match.

// Without the byte order: "f4".
tw_dtype dtype_of_numpy_code(std::string_view code);
std::string_view numpy_code(tw_dtype dtype);

// "F32". The shape of an "F4" tensor counts single numbers, where torch's counts pairs.
tw_dtype dtype_of_safetensors_code(std::string_view code);
std::string_view safetensors_code(tw_dtype dtype);

// "Float", as in torch.FloatStorage and torch.FloatTensor. Later dtypes have no such classes.
tw_dtype dtype_of_torch_code(std::string_view code);
std::string_view torch_code(tw_dtype dtype);

}  // namespace tw
