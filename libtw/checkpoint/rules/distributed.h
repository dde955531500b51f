// torch's DTensor and ShardedTensor, of which each rank pickles the pieces that it holds.
#pragma once

#include "checkpoint/rules/interpreter.h"

namespace tw {

// Interprets a call of _rebuild_from_type_v2 that makes a DTensor or a ShardedTensor from plain
// tensors. Returns an absent value for any other call.
Value distributed_tensor(const Call &call);

}  // namespace tw
