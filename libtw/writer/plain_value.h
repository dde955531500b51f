// Turns any value into one that torch.load(weights_only=True) accepts, keeping all that it can.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "writer/values.h"

namespace tw {

struct PlainValue {
  const tw_value *root = nullptr;
  std::set<std::string> replaced;       // the types whose values became plain ones
  std::vector<std::string> left_out;    // the dotted names of the values that have no plain form
  std::vector<const Tensor *> tensors;  // the dense tensors that were kept, outside modules
};

// Gives the plain value for the module of class `type` that has the dotted name `name`.
using ModuleHandler =
    std::function<const tw_value &(const std::string &name, std::string_view type)>;

// The result is made of `value`'s parts and of new ones in `arena`. A value with no plain form is
// left out of a dict, and is None elsewhere.
PlainValue plain_value(const tw_value &value, ValueArena &arena, const ModuleHandler &on_module);

// Like plain_value(), but throws if it meets a module or would leave a value out.
const tw_value &whole_plain_value(const tw_value &value, ValueArena &arena);

}  // namespace tw
