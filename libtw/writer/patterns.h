// Selecting tensors by their names.
#pragma once

#include <string_view>

namespace tw {

// As tw_name_matches().
bool name_matches(std::string_view name, std::string_view pattern);

}  // namespace tw
