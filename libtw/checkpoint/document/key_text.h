// Python values as text: the parts of names, and strings in metadata.
#pragma once

#include <string>

#include "checkpoint/document/document.h"

namespace tw {

constexpr int kMaxKeyDepth = 64;

// A string or bytes as UTF-8. Bytes that aren't UTF-8 are read as Latin-1.
std::string text_of(Value value);

// Translates the name that Python 2 or an older library had for a module into its current name.
std::string_view current_module_name(std::string_view module);

// Returns a name such as "collections.OrderedDict", using the module's current name.
std::string qualified_name(const pickle::Global &global);

// Appends a dict's key as Python's str() prints it, except that bytes are decoded as text. A key
// that only its class's own code could print appears as the class and its arguments. Throws if
// `name` grows past max_name_bytes.
void append_key(std::string &name, Value key, const Limits &limits);

// Throws if `size` exceeds max_name_bytes.
void check_name_size(size_t size, const Limits &limits);

}  // namespace tw
