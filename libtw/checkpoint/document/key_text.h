// Python values as text: the parts of names, and strings in metadata.
#pragma once

#include <string>

#include "checkpoint/document/document.h"

namespace tw {

constexpr int kMaxKeyDepth = 64;

// A string or bytes as UTF-8. Bytes that aren't UTF-8 are read as Latin-1.
std::string text_of(Value value);

// Python 2 and older libraries had other names for some modules.
std::string_view current_module_name(std::string_view module);

// Such as "collections.OrderedDict", with the module's present name.
std::string qualified_name(const pickle::Global &global);

// Appends a dict's key as Python's str() prints it, but bytes as text. Where that would take the
// key's own code, it appends the class and its arguments. Throws once `name` is past its limit.
void append_key(std::string &name, Value key, const Limits &limits);

// Throws if `name` is past its limit.
void check_name_size(size_t size, const Limits &limits);

}  // namespace tw
