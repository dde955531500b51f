// Makes a plan, stage by stage.
#pragma once

#include "model/plan/arena.h"
#include "model/plan/plan.h"
#include "model/plan/schedule.h"

namespace tw::model {

// One pass over the entries that the roots need gives each its strides and its memory. A buffer
// goes back to the arena when the last entry that looks into it has had its last use. The plan
// follows from the schedule and the sizes alone, so plans that agree on the sizes of their first
// stages have the same first stages.
class Planner {
 public:
  // `sizes` has the symbols of the inputs.
  Planner(const Schedule &schedule, SizeValues sizes);

  Plan &plan() { return plan_; }

  // Adds a stage. Every stage but the first needs give() before it. After an exception, the Planner
  // can't be used.
  void add_stage();
  // Gives the value of the size that the latest stage ends with.
  void give(int64_t size);
  const std::vector<int64_t> &given() const { return given_; }

 private:
  friend class Step;

  struct Buffer {
    int base;
    int64_t offset, size;
    int holders;  // entries with uses to come, and the current step if it made the buffer
    bool is_writable;
  };
  struct Progress {
    const Operand *result = nullptr;
    int uses = 0;  // those to come
  };

  struct Loop {
    size_t first_call, first_buffer;
    std::vector<int> kept{};  // buffers that have no other holder, and are held until the loop ends
  };

  void plan_root(int root);
  void plan_entry(int entry);
  void finish();
  void release_inputs(int entry);

  void open_loop();
  Work close_loop();

  Operand &add_operand(const View &layout, int base);
  void hold(int buffer, int change);
  const Operand *input(size_t index) const;
  // Whether this step is the last to need that input's memory, and may write to it.
  bool may_overwrite(size_t index) const;
  // Where a result of this layout belongs: in an output if it is one, and otherwise in the arena.
  int base_of_result(const View &layout) const;
  void add_copy(const View &source, const View &destination);

  const Schedule &schedule_;
  SizeValues sizes_;
  Plan plan_;
  Arena arena_;
  std::vector<Buffer> buffers_;
  std::vector<Progress> progress_;
  std::vector<Loop> loops_;  // those that are open, from the outermost on
  std::vector<int64_t> given_;
  size_t next_effect_ = 0;
  bool is_last_stage_ = false;

  // These describe the entry that is being planned.
  int entry_ = Schedule::kNone;
  Value value_;
  Dims shape_;
  bool is_empty_ = false;
};

}  // namespace tw::model
