// Copying between views of any strides and dtypes.
#pragma once

#include "core/view.h"

namespace tw {

// Throws unless the shapes and the dtypes suit a copy, and `destination` can be written.
void check_copyable(const View &source, const View &destination);

// Checks both views, then converts each element of `source` into `destination`. The views may
// overlap, and need no alignment. A large copy runs on several threads, but on no more than
// `max_threads` if that is positive.
void copy(const View &source, const View &destination, int max_threads = 0);

}  // namespace tw
