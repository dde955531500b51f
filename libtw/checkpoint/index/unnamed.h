// Finds the tensors that the naming rule skips, so that none is lost silently.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "checkpoint/document/document.h"

namespace tw {

// Calls `found` for each tensor under the document's root or asides whose elements are not among
// those of the `named` tensors: a member of a set, a dict's key, an attribute of a dict, and so on.
// `place` is the end of its dotted path. A tensor's own gradient and hooks are not searched.
void find_unnamed(const Document &document, std::span<const Value> named,
                  const std::function<void(Value tensor, const std::string &place)> &found);

}  // namespace tw
