// Temporary memory for a copy of a view.
#pragma once

#include "core/bytes.h"
#include "core/view.h"

namespace tw {

// Uninitialised elements in C order, and their memory.
struct HostBuffer {
  View view;
  Bytes memory;

  HostBuffer() = default;
  HostBuffer(tw_dtype dtype, const Dims &shape)
      : view(c_order_view(nullptr, dtype, shape)), memory(allocate(view.byte_count())) {
    view.data = memory.data;
  }
};

}  // namespace tw
