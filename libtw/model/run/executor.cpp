#include "model/run/executor.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/copy.h"
#include "backend/cpu/vigil.h"
#include "model/plan/blame.h"
#include "model/run/inputs.h"

namespace tw::model {
namespace {

constexpr size_t kRecentPlans = 16;

// An arena is oversized if it has at least this many bytes, and this many times what a run needs.
constexpr int64_t kLeastOversizedBytes = 4 << 20, kOversizedFactor = 8;

}  // namespace

void Executor::run(std::span<const View> inputs, std::span<const Bytes> state, Caller &caller,
                   const Cpu &cpu) {
  std::ranges::fill(is_written_, false);
  const Vigil vigil(cpu.threads);
  input_sizes_.clear();
  computed_sizes_.clear();
  for (const View &input : inputs) {
    input_sizes_.insert(input_sizes_.end(), input.shape.begin(), input.shape.end());
  }
  Planner *planner = &select_plan(inputs);
  bases_.resize(is_written_.size());
  place_inputs(inputs, cpu);
  std::ranges::transform(state, bases_.begin() + 1 + std::ssize(inputs), &Bytes::data);

  size_t calls_done = 0, operands_bound = 0;
  for (size_t index = 0;; ++index) {
    Plan &plan = planner->plan();
    const Plan::Stage stage = plan.stages[index];
    if (!stage.size) place_outputs(plan, stage.arena_bytes, caller);
    if (grow_arena(stage.arena_bytes, index > 0)) operands_bound = 0;
    for (; operands_bound < stage.operands; ++operands_bound) {
      Operand &operand = plan.operands[operands_bound];
      if (operand.base != Operand::kFixed) operand.data = bases_[operand.base] + operand.offset;
    }
    run_calls(plan, calls_done, stage.calls, caller, cpu);
    arena_used_ = stage.arena_bytes;
    calls_done = stage.calls;
    if (!stage.size) break;

    computed_sizes_.push_back(*reinterpret_cast<const int64_t *>(stage.size->data));
    const Recent *before = &recent_.front();
    planner = &select_plan(inputs);
    if (&recent_.front() != before) operands_bound = 0;
  }

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (schedule_.updates[i] == Schedule::kNone) continue;
    copy(c_order_view(bases_[1 + i], inputs[i].dtype, inputs[i].shape), inputs[i], cpu.threads);
  }
}

void Executor::run_calls(const Plan &plan, size_t begin, size_t end, Caller &caller,
                         const Cpu &cpu) {
  for (size_t i = begin; i < end; ++i) {
    const Plan::Call &call = plan.calls[i];
    if (i <= plan.first_update) caller.poll();
    const Caller::Time start = caller.is_profiling ? Caller::Time::clock::now() : Caller::Time();
    with_blame(call.value, [&] { call.work(cpu); });
    is_written_[call.target] = true;
    if (caller.is_profiling) caller.record(call.value, start, Caller::Time::clock::now());
  }
}

void Executor::free_oversized_arena(int64_t needed) {
  if (arena_.size >= kLeastOversizedBytes && arena_.size / kOversizedFactor >= needed) arena_ = {};
}

// Returns a planner for the sizes that this run has so far, with the stage that follows them
// planned.
Planner &Executor::select_plan(std::span<const View> inputs) {
  const auto found = std::ranges::find_if(recent_, [&](const Recent &each) {
    const auto [ours, theirs] = std::ranges::mismatch(computed_sizes_, each.planner.given());
    return each.input_sizes == input_sizes_ &&
           (ours == computed_sizes_.end() || theirs == each.planner.given().end());
  });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
  } else {
    SizeValues sizes = graph_ ? bind_sizes(*graph_, inputs) : SizeValues();
    if (recent_.size() == kRecentPlans) recent_.pop_back();
    recent_.push_front({input_sizes_, Planner(schedule_, std::move(sizes))});
  }

  Planner &planner = recent_.front().planner;
  try {
    for (size_t stage; (stage = planner.plan().stages.size()) <= computed_sizes_.size();) {
      if (stage > 0) planner.give(computed_sizes_[stage - 1]);
      planner.add_stage();
    }
  } catch (...) {
    recent_.pop_front();
    throw;
  }
  return planner;
}

// A plan takes its inputs aligned and in C order. An input that the program changes is always
// copied, so that a run that fails leaves it as it was.
void Executor::place_inputs(std::span<const View> inputs, const Cpu &cpu) {
  input_copies_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const View &input = inputs[i];
    bases_[1 + i] = input.data;
    if (schedule_.updates[i] == Schedule::kNone && is_in_c_order(input) &&
        is_aligned(input.data, input.item_size())) {
      continue;
    }
    Bytes &memory = input_copies_[i];
    check_size(input.byte_count());
    if (memory.size < input.byte_count()) memory = allocate(input.byte_count());
    bases_[1 + i] = memory.data;
    copy(input, c_order_view(memory.data, input.dtype, input.shape), cpu.threads);
  }
}

void Executor::place_outputs(const Plan &plan, int64_t arena_bytes, Caller &caller) {
  Checked total = arena_bytes;
  for (const View &output : plan.outputs) total = total + output.byte_count();
  check_size(total);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    bases_[1 + schedule_.updates.size() + i] = caller.place_output(i, plan.outputs[i]);
  }
}

// Returns whether the arena has moved.
bool Executor::grow_arena(int64_t size, bool keeps_contents) {
  if (arena_.data && size <= arena_.size) return false;
  check_size(size);
  if (!keeps_contents) arena_ = {};
  // The spare room costs nothing until it is touched, and saves a move at each step of a decoder.
  Bytes larger = allocate(std::min(size + size / 4, max_bytes_));
  if (arena_.data) std::memcpy(larger.data, arena_.data, static_cast<size_t>(arena_.size));
  arena_ = std::move(larger);
  bases_[Operand::kArena] = arena_.data;
  return true;
}

void Executor::check_size(Checked bytes) const {
  if (bytes.at_most(max_bytes_)) return;
  fail(TW_ERR_LIMIT, "this run needs ", bytes.or_max(), " bytes, and the limit max_bytes is ",
       max_bytes_);
}

}  // namespace tw::model
