// An exported program that is ready to run.
#pragma once

#include <memory>
#include <span>

#include "backend/cpu/instruction_sets.h"
#include "core/lock.h"
#include "model/import/program.h"
#include "model/run/caller.h"
#include "model/state.h"

namespace tw::model {

struct Settings {
  const InstructionSet *set;
  bool rewrites = true;  // false runs each primitive as it was lowered
  tw_dtype quantize = 0;
  // The most bytes that the constants that loading computes, or the values of one run, may take. 0
  // stands for the size of the machine's memory.
  int64_t max_bytes = 0;
};

// A Model is thread-safe. If the program has state, runs take turns, and otherwise they overlap.
class Model {
 public:
  Model(Program program, const Settings &settings);
  // The copy shares the weights, and has a copy of the state.
  Model(const Model &other);
  ~Model();

  const Program &program() const;
  bool has_state() const;
  // The primitives that each run computes, after the rewrites, with a line for each.
  std::string describe() const;

  // Runs the program on `inputs`, which are checked views of any strides and alignment. It writes
  // to an input that the program changes. A run allocates nothing if an earlier one had the same
  // sizes, unless a far smaller run of a program with state has freed the memory since.
  void run(std::span<const View> inputs, Caller &caller);

  // Gives the state the values that it has in the file.
  void reset();

 private:
  struct Shared;

  Buffers copy_state() const;

  std::shared_ptr<Shared> shared_;
  mutable ForkSafeLock turn_;  // guards state_
  Buffers state_;
};

}  // namespace tw::model
