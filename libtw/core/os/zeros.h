// Memory that is taken only as it is used.
#pragma once

#include "core/bytes.h"

namespace tw::os {

// Returns `size` bytes of zeros, of which a page takes no memory until it is written. `size` is
// positive.
Bytes map_zeros(int64_t size);

}  // namespace tw::os
