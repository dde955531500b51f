// Decodes pickles of protocols 0 to 5. It imports nothing and calls nothing.
#pragma once

#include <functional>

#include "checkpoint/input/source_cursor.h"
#include "checkpoint/pickle/heap.h"

namespace tw::pickle {

// No file that holds a tensor is smaller than this many bytes.
inline constexpr int64_t kSmallestFile = 48;

struct Decoded {
  Value root;
  int64_t size;             // of the pickle, which need not fill the input
  int64_t long_text_bytes;  // how many of the pickle's bytes were skipped unread
  Value discarded;          // a list of the calls whose results the pickle dropped, if any
  bool has_bytes;           // whether any bytes value is long enough to be a file
};

// A hook that is called once an object has been given its state. It may consume more of the
// pickle's input, and may return a value that replaces the object.
using AfterBuild = std::function<Value(const Object &object, SourceCursor &input)>;

// Decodes one pickle. `input` is not verified, and long text is left in it unread.
Decoded decode(const Source &input, Heap &heap, const Limits &limits,
               const AfterBuild &after_build = nullptr);

}  // namespace tw::pickle
