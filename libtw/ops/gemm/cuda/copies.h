// Copies to, from and on a GPU.
#pragma once

#include "backend/cuda/memory.h"

namespace tw::cuda {

// Elements on a GPU, and their memory.
struct Buffer {
  View view;
  Bytes memory;
};

// Uninitialised, in C order but for rows that are padded to multiples of 16 bytes.
Buffer padded_buffer(const Queue &queue, tw_dtype dtype, const Dims &shape,
                     Lifetime lifetime = Lifetime::Call);

// target = scale * source, with a kernel. The views have one shape, and are the same or don't
// overlap. Their dtypes are two floats, or are both int8 or int32.
void convert(const Queue &queue, View source, View target, double scale = 1);

// Copies between any two views, of which at least one is on a GPU. It checks them.
void copy(const View &source, const View &destination, tw_stream stream);

// Throws unless a kernel can read the view on `device`. `where` names what is there.
void check_operand(const View &view, std::string_view role, tw_device device,
                   std::string_view where);

}  // namespace tw::cuda
