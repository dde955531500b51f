// The globals that torch.load(weights_only=True) accepts, as of torch 2.13.
#pragma once

#include <string_view>

namespace tw {

// `name` is a qualified name, such as "collections.OrderedDict".
bool is_safe_global(std::string_view name);

}  // namespace tw
