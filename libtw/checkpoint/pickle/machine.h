// Decodes pickles of protocols 0 to 5. It imports nothing and calls nothing.
#pragma once

#include <functional>

#include "checkpoint/input/source_cursor.h"
#include "checkpoint/pickle/heap.h"

namespace tw::pickle {

// Fewer bytes than this are no file with a tensor in it.
inline constexpr int64_t kSmallestFile = 48;

struct Decoded {
  Value root;
  int64_t size;             // of the pickle, which need not fill the input
  int64_t long_text_bytes;  // how much of that was passed over unread
  Value discarded;          // a list of the calls whose results it dropped, if there were any
  bool has_bytes;           // whether it has bytes that are long enough to be a file
};

// Is called when an object has been given its state. It may read on in the pickle's input, and
// return a value that takes the object's place.
using AfterBuild = std::function<Value(const Object &object, SourceCursor &input)>;

// It doesn't verify `input`, and leaves long text there.
Decoded decode(const Source &input, Heap &heap, const Limits &limits,
               const AfterBuild &after_build = nullptr);

}  // namespace tw::pickle
