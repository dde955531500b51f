#include "model/plan/planner.h"

#include "backend/cpu/tiled_copy.h"
#include "model/graph/primitives/sources.h"
#include "model/graph/primitives/views.h"
#include "model/plan/blame.h"

namespace tw::model {

Planner::Planner(const Schedule &schedule, SizeValues sizes)
    : schedule_(schedule), sizes_(std::move(sizes)) {
  progress_.reserve(schedule.entries.size());
  for (const Schedule::Entry &entry : schedule.entries) progress_.push_back({.uses = entry.uses});
  plan_.calls.reserve(schedule.entries.size());
}

void Planner::add_stage() {
  const Operand *size = nullptr;
  while (!size && next_effect_ < schedule_.effects.size()) {
    const auto &[entry, when] = schedule_.effects[next_effect_++];
    if (!sizes_(when)) continue;
    plan_root(entry);
    if (schedule_.entries[entry].value.as<ReadSize>()) size = progress_[entry].result;
  }
  if (!size) finish();
  plan_.stages.push_back({plan_.calls.size(), plan_.operands.size(), arena_.size(), size});
}

void Planner::give(int64_t size) {
  const Value value = schedule_.entries[schedule_.effects[next_effect_ - 1].entry].value;
  const Size symbol = value.as<ReadSize>()->symbol;
  if (const auto [low, high] = symbol.bounds(); size < low || size > high) {
    with_blame(value, [&] {
      fail(TW_ERR_SHAPE, "the size ", size, " is not between ", low, " and ", high);
    });
  }
  sizes_.bind(symbol, size);
  given_.push_back(size);
}

void Planner::plan_root(int root) {
  std::vector<std::pair<int, size_t>> path;  // each entry with the number of inputs that are done
  const auto visit = [&](int entry) {
    if (entry != Schedule::kNone && !progress_[entry].result) path.emplace_back(entry, 0);
  };
  for (visit(root); !path.empty();) {
    auto &[index, done] = path.back();
    const Schedule::Entry &entry = schedule_.entries[index];
    if (done == entry.inputs.size()) {
      with_blame(entry.value, [&, index = index] { plan_entry(index); });
      path.pop_back();
    } else if (const auto *choice = entry.value.as<Choose>()) {
      done = entry.inputs.size();
      visit(entry.inputs[sizes_(choice->condition) ? 0 : 1]);
    } else {
      visit(entry.inputs[done++]);
    }
  }
}

void Planner::plan_entry(int index) {
  const Schedule::Entry &entry = schedule_.entries[index];
  Step step(*this);
  entry_ = index;
  value_ = entry.value;
  for (const auto &[condition, complaint] : value_.node().requirements) {
    if (sizes_(condition)) continue;
    std::string shapes;
    for (const Value operand : value_.node().inputs) {
      if (operand)
        shapes += concat(shapes.empty() ? "; it got " : " and ", step.sizes(operand.shape()));
    }
    fail(TW_ERR_SHAPE, complaint, shapes);
  }
  shape_ = step.sizes(value_.shape());
  check_shape(shape_, value_.dtype());
  is_empty_ = std::ranges::count(shape_, 0) > 0;

  const size_t first_new_buffer = buffers_.size();
  if (entry.variable == Schedule::kNone) {
    entry.plan(step);
  } else {
    step.output_is(
        add_operand({nullptr, value_.dtype(), shape_, tw::c_strides(shape_)}, 1 + entry.variable));
    buffers_.back().is_writable = schedule_.updates[entry.variable] != Schedule::kNone;
  }
  const Operand *result = progress_[index].result;
  if (!result || result->dtype != value_.dtype() || result->shape != shape_) {
    fail(TW_ERR_INTERNAL, "the kernel of ", value_.node().kind->name,
         " gave no result of its type");
  }

  hold(result->buffer, 1);
  for (size_t i = first_new_buffer; i < buffers_.size(); ++i) hold(static_cast<int>(i), -1);
  release_inputs(index);
}

// An entry that loses its last use before it is planned lies in a branch that was not chosen, and
// gives up its own inputs in turn.
void Planner::release_inputs(int entry) {
  for (std::vector<int> unplanned;;) {
    for (const int input : schedule_.entries[entry].inputs) {
      if (input == Schedule::kNone || --progress_[input].uses > 0) continue;
      const Operand *result = progress_[input].result;
      result ? hold(result->buffer, -1) : unplanned.push_back(input);
    }
    if (unplanned.empty()) return;
    entry = unplanned.back();
    unplanned.pop_back();
  }
}

void Planner::open_loop() { loops_.push_back({plan_.calls.size(), buffers_.size()}); }

Work Planner::close_loop() {
  const Loop loop = std::move(loops_.back());
  loops_.pop_back();
  for (const int buffer : loop.kept) hold(buffer, -1);
  if (is_empty_) return {};
  const auto first = plan_.calls.begin() + static_cast<ptrdiff_t>(loop.first_call);
  std::vector<Plan::Call> calls(std::make_move_iterator(first),
                                std::make_move_iterator(plan_.calls.end()));
  plan_.calls.erase(first, plan_.calls.end());
  return [calls = std::move(calls)](const Cpu &cpu) {
    for (const Plan::Call &call : calls) call.work(cpu);
  };
}

// Plans the outputs and the updates, and copies each to its place unless it was computed there.
void Planner::finish() {
  is_last_stage_ = true;
  for (const int entry : schedule_.outputs) plan_root(entry);
  for (const int entry : schedule_.updates) plan_root(entry);

  is_empty_ = false;
  const auto is_at = [](const Operand &operand, int base) {
    return operand.base == base && operand.offset == 0 && is_in_c_order(operand);
  };
  const auto store = [&](const Operand &source, int base) -> const Operand & {
    if (is_at(source, base) && base != Operand::kArena) return source;
    const Operand &place = add_operand(c_order_view(nullptr, source.dtype, source.shape), base);
    add_copy(source, place);
    return place;
  };
  const auto result_of = [&](int entry) -> const Operand & {
    value_ = schedule_.entries[entry].value;
    return *progress_[entry].result;
  };

  const int variables = static_cast<int>(schedule_.updates.size());
  for (int base = 1 + variables; const int entry : schedule_.outputs) {
    const Operand &output = store(result_of(entry), base++);
    plan_.outputs.push_back(c_order_view(nullptr, output.dtype, output.shape));
  }
  // An update that lies in a variable moves to the arena first, since another update may overwrite
  // it.
  std::vector<const Operand *> updates(variables);
  for (int i = 0; i < variables; ++i) {
    if (schedule_.updates[i] == Schedule::kNone) continue;
    const Operand &update = result_of(schedule_.updates[i]);
    const bool is_exposed = update.base >= 1 && update.base <= variables && !is_at(update, 1 + i);
    updates[i] = is_exposed ? &store(update, Operand::kArena) : &update;
  }
  plan_.first_update = plan_.calls.size();
  for (int i = 0; i < variables; ++i) {
    if (updates[i]) store(*updates[i], 1 + i);
  }
}

// Makes a buffer for `layout`, which is dense. The current step holds the buffer.
Operand &Planner::add_operand(const View &layout, int base) {
  const int64_t size = layout.byte_count();
  const int64_t offset = base == Operand::kArena ? arena_.take(size) : 0;
  buffers_.push_back({base, offset, size, 1, base == Operand::kArena});
  return plan_.operands.emplace_back(
      Operand{layout, base, offset, static_cast<int>(buffers_.size()) - 1});
}

void Planner::hold(int index, int change) {
  if (index < 0) return;
  Buffer &buffer = buffers_[index];
  buffer.holders += change;
  if (buffer.holders > 0 || buffer.base != Operand::kArena) return;
  if (loops_.empty()) return arena_.give_back(buffer.offset, buffer.size);
  // The loop's next round may need what is in the buffer, and would overwrite any new use of it.
  buffer.holders = 1;
  loops_.back().kept.push_back(index);
}

const Operand *Planner::input(size_t index) const {
  const std::vector<int> &inputs = schedule_.entries[entry_].inputs;
  if (index >= inputs.size() || inputs[index] == Schedule::kNone) return nullptr;
  return progress_[inputs[index]].result;
}

bool Planner::may_overwrite(size_t index) const {
  const Operand *operand = input(index);
  if (!operand || operand->buffer < 0) return false;
  const Buffer &buffer = buffers_[operand->buffer];
  if (!loops_.empty() && (buffer.base != Operand::kArena ||
                          static_cast<size_t>(operand->buffer) < loops_.back().first_buffer)) {
    return false;
  }
  return buffer.is_writable && buffer.holders == 1 &&
         progress_[schedule_.entries[entry_].inputs[index]].uses == 1;
}

int Planner::base_of_result(const View &layout) const {
  const int output = schedule_.entries[entry_].output;
  if (!is_last_stage_ || output == Schedule::kNone || !is_in_c_order(layout))
    return Operand::kArena;
  return 1 + static_cast<int>(schedule_.updates.size()) + output;
}

void Planner::add_copy(const View &source, const View &destination) {
  // The workers stay awake during a run, so even small tasks are worth sharing.
  constexpr int64_t kBytesPerCopyTask = 128 << 10;
  if (is_empty_ || destination.count() == 0) return;
  auto work = [&source, &destination, loops = TiledCopy(source, destination, kBytesPerCopyTask)](
                  const Cpu &cpu) { loops.run(source.data, destination.data, cpu.threads); };
  plan_.calls.push_back({std::move(work), value_, static_cast<const Operand &>(destination).base});
}

}  // namespace tw::model
