// JSON, decoded into the same plain values as a pickle.
#pragma once

#include <string_view>

#include "checkpoint/document/document.h"

namespace tw {

// `what` names the text in messages. As in Python, NaN and Infinity are numbers.
Value decode_json(std::string_view text, std::string_view what, pickle::Heap &heap);

}  // namespace tw
