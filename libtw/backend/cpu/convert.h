// Conversion between dtypes, over contiguous arrays of elements. tw.h gives the rules.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tw.h"

namespace tw {

void check_convertible(tw_dtype from, tw_dtype to);

class Converter {
 public:
  // Throws as check_convertible() does.
  Converter(tw_dtype from, tw_dtype to);

  // Converts `count` elements. The two arrays need no alignment, and must not overlap.
  void operator()(const std::byte *source, std::byte *destination, int64_t count) const;

  using Loop = void (*)(const std::byte *source, std::byte *destination, int64_t count);

 private:
  // A conversion has up to three stages: widen to a type that holds every value, narrow to the
  // target type, and add imaginary parts.
  Loop stages_[3] = {};
  int stage_count_ = 0;
  int64_t parts_ = 1;  // real numbers in each source element: 2 if it is complex
  int64_t source_size_, destination_size_;
};

}  // namespace tw
