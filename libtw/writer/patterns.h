// Selecting tensors by their names.
#pragma once

#include <string_view>

namespace tw {

// Implements tw_name_matches(), which tw.h documents.
bool name_matches(std::string_view name, std::string_view pattern);

}  // namespace tw
