// A schedule, laid out for one set of sizes: a flat list of kernel calls, and the memory that they
// use.
#pragma once

#include <deque>
#include <vector>

#include "model/plan/step.h"

namespace tw::model {

// A view whose `data` each run sets, to `offset` bytes past one of the run's base addresses.
struct Operand : View {
  // The bases are the arena, then the schedule's variables, and then its outputs.
  static constexpr int kArena = 0, kFixed = -1;

  int base = kFixed;
  int64_t offset = 0;
  int buffer = -1;  // for the Planner; a fixed operand has none
};

struct Plan {
  struct Call {
    Work work;
    Value value;
    int target;  // the base of the operand that the call writes to
  };
  // A program may compute a size, as torch.nonzero() does, or choose a branch. Planning can go on
  // only when that value is known, so a stage ends there.
  struct Stage {
    size_t calls, operands;  // how many there are up to the end of the stage
    int64_t arena_bytes;
    const Operand *size;  // the int64 that the stage ends with, or null for the last stage
  };

  std::deque<Operand> operands;
  std::vector<Call> calls;
  std::vector<Stage> stages;
  // The calls from this one on store the updates. A run can't be cancelled between them.
  size_t first_update = SIZE_MAX;
  std::vector<View> outputs;  // their dtypes and shapes, once the last stage is planned
};

}  // namespace tw::model
