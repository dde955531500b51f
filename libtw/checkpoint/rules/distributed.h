// torch's DTensor and ShardedTensor, of which each rank pickles the pieces that it holds.
#pragma once

#include "checkpoint/rules/interpreter.h"

namespace tw {

// What a call of _rebuild_from_type_v2 stands for, if it makes one of those two from plain tensors.
Value distributed_tensor(const Call &call);

}  // namespace tw
