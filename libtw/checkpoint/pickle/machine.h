// Decodes pickles of protocols 0 to 5. It imports nothing and calls nothing.
#pragma once

#include "checkpoint/pickle/heap.h"

namespace tw::pickle {

struct Decoded {
  Value root;
  int64_t size;             // of the pickle, which need not fill the input
  int64_t long_text_bytes;  // how much of that was passed over unread
};

// Long text points into `input`, which the caller must have `heap` keep.
Decoded decode(std::string_view input, Heap &heap, const Limits &limits);

}  // namespace tw::pickle
