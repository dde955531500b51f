// Runs a schedule, for one caller at a time.
#pragma once

#include <list>
#include <span>

#include "core/bytes.h"
#include "model/plan/planner.h"
#include "model/run/caller.h"

namespace tw::model {

// An Executor keeps its recent plans and its memory, so that a run with sizes that it has seen
// allocates nothing.
class Executor {
 public:
  // `graph` has the inputs and the guards. It is null for a schedule that computes a constant.
  Executor(const Schedule &schedule, const Graph *graph, int64_t max_bytes)
      : schedule_(schedule),
        graph_(graph),
        max_bytes_(max_bytes),
        is_written_(1 + schedule.updates.size() + schedule.outputs.size()) {}

  // The inputs have passed check_inputs().
  void run(std::span<const View> inputs, std::span<const Bytes> state, Caller &caller,
           const Cpu &cpu);

  // For each buffer of the state, whether the latest run wrote to it, even if that run failed.
  std::span<const uint8_t> changed_state() const {
    return std::span(is_written_).subspan(1 + graph_->inputs.size(), graph_->state.size());
  }

  // The bytes of the arena that the latest run needed.
  int64_t arena_used() const { return arena_used_; }
  // Frees the arena if it is large, and far larger than `needed` bytes.
  void free_oversized_arena(int64_t needed);

 private:
  struct Recent {
    std::vector<int64_t> input_sizes;
    Planner planner;
  };

  void run_calls(const Plan &plan, size_t begin, size_t end, Caller &caller, const Cpu &cpu);
  Planner &select_plan(std::span<const View> inputs);
  void place_inputs(std::span<const View> inputs, const Cpu &cpu);
  bool grow_arena(int64_t size, bool keeps_contents);
  void place_outputs(const Plan &plan, int64_t arena_bytes, Caller &caller);
  void check_size(Checked bytes) const;

  const Schedule &schedule_;
  const Graph *graph_;
  const int64_t max_bytes_;
  std::list<Recent> recent_;  // the latest first
  Bytes arena_;
  std::vector<Bytes> input_copies_;

  // These belong to the current run.
  std::vector<int64_t> input_sizes_, computed_sizes_;
  std::vector<std::byte *> bases_;
  std::vector<uint8_t> is_written_;  // for each base
  int64_t arena_used_ = 0;
};

}  // namespace tw::model
