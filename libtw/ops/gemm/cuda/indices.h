// The rows that a product gathers and scatters to. The host can't see them without waiting, so a
// kernel checks them, and a later call reports what it found.
#pragma once

#include "backend/cuda/memory.h"

namespace tw::cuda {

// Throws unless the kernel can read indices of this dtype.
void check_index_dtype(const View &indices, std::string_view role);

// A copy in int32, with -1 for each that is not in [0, limit).
Bytes checked_indices(const Queue &queue, const View &indices, int64_t limit);

// Makes what that needs once on a device.
void prepare_indices(const Queue &queue);

// Throws TW_ERR_INDEX if the device has met an index out of range since this last did.
void report_bad_index(const Device &device);

}  // namespace tw::cuda
