// Memory on a GPU, and copies between it and the CPU's.
#pragma once

#include "backend/cuda/device.h"
#include "core/bytes.h"

namespace tw::cuda {

enum class Lifetime {
  Call,    // workspace, which is allocated and freed in the stream's order, and kept for reuse
  Stream,  // allocated and freed in the stream's order
  Device,  // for use on any stream, so that freeing it waits for the GPU
};

// Uninitialised, and aligned to 256 bytes.
Bytes allocate(const Queue &queue, int64_t size, Lifetime lifetime);

bool is_in_c_order(const View &view);

// These take views of one shape that have been checked, and convert on the CPU. They return when
// the copy is done. The destination of an upload is in C order.
void upload(const Queue &queue, const View &source, const View &destination);
void download(const Queue &queue, const View &source, const View &destination);

}  // namespace tw::cuda
