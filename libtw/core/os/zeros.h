// Memory that is taken only as it is used.
#pragma once

#include "core/bytes.h"

namespace tw::os {

// Returns `size` bytes of zeros, of which a page takes no memory until it is written. `size` is
// positive. The pages are small unless `is_huge`, even where the system's default is huge pages.
Bytes map_zeros(int64_t size, bool is_huge);

}  // namespace tw::os
