// Decodes pickles of protocols 0 to 5. It imports nothing and calls nothing.
#pragma once

#include "checkpoint/pickle/heap.h"

namespace tw::pickle {

struct Decoded {
  Value root;
  int64_t size;             // of the pickle, which need not fill the input
  int64_t long_text_bytes;  // how much of that was passed over unread
};

// It doesn't verify `input`, and leaves long text there.
Decoded decode(const Source &input, Heap &heap, const Limits &limits);

}  // namespace tw::pickle
