// The header of a .npy file, which is the repr() of a Python dict.
#pragma once

#include <string_view>

#include "core/dims.h"

namespace tw {

struct NpyHeader {
  Dims shape;
  bool fortran_order = false;
  std::string_view code;  // such as "<f4", within the header's text; empty for records
  bool has_numeric_fields = false;
};

NpyHeader parse_npy_header(std::string_view text);

}  // namespace tw
