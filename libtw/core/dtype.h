// What is known about each dtype.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tw.h"

namespace tw {

enum class DTypeKind { Unknown, Bool, Signed, Unsigned, Float, Complex, Packed };

struct DTypeInfo {
  tw_dtype dtype;
  const char *name;  // as torch spells it
  int64_t size;
  DTypeKind kind;
  tw_dtype component;  // the dtype of a complex number's parts; otherwise the dtype itself
};

// Indexed by dtype.
extern const std::span<const DTypeInfo> kAllDTypes;

// `dtype` must be one of kAllDTypes.
inline const DTypeInfo &info(tw_dtype dtype) { return kAllDTypes[static_cast<size_t>(dtype)]; }

// Throws unless `dtype`, which comes from a caller, is one that elements can have.
void check_dtype(tw_dtype dtype);

// TW_DTYPE_UNKNOWN if no dtype has that name.
tw_dtype dtype_named(std::string_view name);

}  // namespace tw
