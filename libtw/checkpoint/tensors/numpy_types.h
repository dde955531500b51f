// NumPy's dtypes, as a pickle or a .npy header describes them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/pickle/value.h"
#include "tw.h"

namespace tw {

// "<f4" gives "f4".
std::string_view without_byte_order(std::string_view code);

// Whether a code such as "f4", without its byte order, is that of booleans or numbers.
bool is_numeric_code(std::string_view code);

// Converts one of NumPy's strings, which is UTF-32 padded with zeros, to UTF-8. Returns nothing if
// the string holds a number that is no character.
std::optional<std::string> numpy_text(std::string_view utf32, bool big_endian);

struct ArrayType {
  std::string_view code;  // such as "f4", "U9" or "O8"; empty if the dtype is not known
  tw_dtype dtype = TW_DTYPE_UNKNOWN;
  bool byte_swapped = false;
  bool holds_objects = false;  // if so, the elements are pickled one by one
  int64_t item_size = -1;      // negative if it is not known

  bool is_numeric() const { return is_numeric_code(code); }
};

// `dtype` is the record of a call of numpy.dtype, which need not have been interpreted.
ArrayType array_type(pickle::Value dtype);

// Whether `dtype` is a structured dtype with at least one numeric field.
bool has_numeric_fields(pickle::Value dtype);

}  // namespace tw
