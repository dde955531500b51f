#include "model/cpu/compiler.h"

#include "model/cpu/packed.h"
#include "model/graph/primitives/packed.h"
#include "model/graph/primitives/sources.h"
#include "model/graph/primitives/views.h"
#include "model/plan/blame.h"
#include "model/run/executor.h"

namespace tw::model::cpu {
namespace {

const Kernel &kernel_for(const PrimitiveKind &kind) {
  for (const auto family :
       {view_kernels, source_kernels, elementwise_kernels, product_kernels, reduction_kernels,
        indexing_kernels, attention_kernels, convolution_kernels, pooling_kernels,
        recurrent_kernels, sorting_kernels, band_kernels, packed_kernels}) {
    for (const Kernel &kernel : family()) {
      if (kernel.kind == &kind) return kernel;
    }
  }
  fail(TW_ERR_INTERNAL, "the CPU has no kernel for ", kind.name);
}

// Whether `value` is a view that may repeat elements, and so be much larger as a copy.
bool may_repeat(Value value) {
  for (; is_view(value); value = value.input(0)) {
    if (value.as<Expand>() || value.as<Strided>()) return true;
  }
  return false;
}

int64_t elements_in(Value constant) { return *count_of(constant.shape()).constant(); }

PlanStep plan_of(const Tensor &tensor) {
  return [tensor, view = tensor.view()](Step &step) { step.output_is(step.fixed(view)); };
}

// The caller of a schedule that computes one constant.
class Collector final : public Caller {
 public:
  std::byte *place_output(size_t, const View &outline) override {
    return result.emplace(Tensor::empty(outline.dtype, outline.shape)).data();
  }

  std::optional<Tensor> result;
};

}  // namespace

// Makes the entries that some roots need.
class Compiler::Builder final : public Setup {
 public:
  // Unless it `folds`, only Constant nodes count as constants, and kernels can take nothing.
  Builder(Compiler &compiler, bool folds) : compiler_(compiler), folds_(folds) {}

  // Returns the entry of `root`, which gains a use.
  int add_root(Value root) {
    if (!root) return Schedule::kNone;
    const int index = use(root);
    for (; prepared_ < schedule.entries.size(); ++prepared_) {
      with_blame(value(), [&] { prepare(); });
    }
    return index;
  }

  void add_output(Value root) {
    int index = add_root(root);
    schedule.outputs.push_back(index);
    const std::vector<Schedule::Entry> &entries = schedule.entries;
    while (entries[index].value.as<Reshape>() && !entries[index].inputs.empty()) {
      index = entries[index].inputs[0];
    }
    schedule.entries[index].output = static_cast<int>(schedule.outputs.size()) - 1;
  }

  Value value() const override { return schedule.entries[prepared_].value; }
  const Cpu &cpu() const override { return compiler_.cpu_; }

  bool is_constant(size_t index) const override {
    const Value input = value().input(index);
    return folds_ && input && input.node().is_constant;
  }

  Tensor take(size_t index) override {
    inputs_[index] = {};
    return compiler_.take(value().input(index));
  }

  std::shared_ptr<const void> &share(size_t index) override {
    inputs_[index] = {};
    return shared_[value().node().kind][&value().input(index).node()];
  }

  std::shared_ptr<const PackedMatrices> packed(Value weight) override {
    std::shared_ptr<const PackedMatrices> &held = packed_[&weight.node()];
    if (!held) held = std::make_shared<const PackedMatrices>(compiler_.pack(weight));
    return held;
  }

  void replace(size_t index, Value other) override { inputs_[index] = other; }

  Schedule schedule;

 private:
  int use(Value used) {
    const auto [known, is_new] =
        indices_.try_emplace(&used.node(), static_cast<int>(schedule.entries.size()));
    if (is_new) schedule.entries.push_back({used});
    ++schedule.entries[known->second].uses;
    return known->second;
  }

  void prepare() {
    const Value current = value();
    Schedule::Entry entry = {current};
    if (const auto *input = current.as<Input>()) {
      entry.variable = static_cast<int>(input->index);
    } else if (const auto *state = current.as<State>()) {
      entry.variable = static_cast<int>(current.graph().inputs.size() + state->index);
    } else if (const std::optional<Tensor> folded = fold(current)) {
      entry.plan = plan_of(*folded);
    } else {
      inputs_ = current.node().inputs;
      entry.plan = kernel_for(*current.node().kind).prepare(*this);
      for (const Value each : inputs_) entry.inputs.push_back(each ? use(each) : Schedule::kNone);
    }
    entry.uses = schedule.entries[prepared_].uses;
    schedule.entries[prepared_] = std::move(entry);
  }

  std::optional<Tensor> fold(Value current) {
    if (!folds_) {
      if (!current.as<Constant>() && !current.as<Literal>()) return std::nullopt;
      return compiler_.evaluate(current);
    }
    if (!current.node().is_constant || may_repeat(current)) return std::nullopt;
    try {
      return compiler_.compute(current);
    } catch (const Error &error) {
      // A bad index or a division by zero may lie in a branch that no run takes.
      if (error.status() != TW_ERR_INDEX && error.status() != TW_ERR_ARGUMENT) throw;
      return std::nullopt;
    }
  }

  Compiler &compiler_;
  const bool folds_;
  std::unordered_map<const Node *, int> indices_;
  std::unordered_map<const PrimitiveKind *,
                     std::unordered_map<const Node *, std::shared_ptr<const void>>>
      shared_;
  std::unordered_map<const Node *, std::shared_ptr<const PackedMatrices>> packed_;
  size_t prepared_ = 0;        // the entries before this one have their kernels
  std::vector<Value> inputs_;  // those of the current entry that its kernel hasn't taken
};

Schedule Compiler::compile(Graph &graph) {
  Builder builder(*this, true);
  Schedule &schedule = builder.schedule;
  for (const auto &[value, when] : graph.effects) {
    schedule.effects.push_back({builder.add_root(value), when});
  }
  for (const Value output : graph.outputs) builder.add_output(output);
  for (const auto *variables : {&graph.inputs, &graph.state}) {
    for (const Graph::Variable &variable : *variables) {
      const Value update = variable.update;
      if (update &&
          (update.dtype() != variable.value.dtype() || update.shape() != variable.value.shape())) {
        fail(TW_ERR_UNSUPPORTED, "the program turns a buffer of ", variable.value, " into ",
             update);
      }
      schedule.updates.push_back(builder.add_root(update));
    }
  }
  return std::move(schedule);
}

Tensor Compiler::compute(Value value) {
  spend(Checked(elements_in(value)) * info(value.dtype()).size);
  return evaluate(value);
}

// A kernel packs from any strides, so a transposed weight needs no transposed copy.
Tensor Compiler::take(Value value) {
  const auto *permute = value.as<Permute>();
  if (!permute) return compute(value);
  Dims order;
  for (const int dim : permute->order) order.push_back(dim);
  return compute(value.input(0)).permute(order);
}

Tensor Compiler::evaluate(Value value) {
  if (const auto *literal = value.as<Literal>()) return as_tensor(literal->number, literal->dtype);
  if (const auto *weight = value.as<Constant>()) {
    check_size(weight->tensor.layout().byte_count());
    return weight->tensor.converted(value.dtype());
  }
  Builder builder(*this, false);
  builder.add_output(value);
  Collector collector;
  Executor(builder.schedule, nullptr, max_bytes_).run({}, {}, collector, cpu_);
  return *collector.result;
}

// The exact size is known only after packing, so a lower bound is checked before that.
PackedMatrices Compiler::pack(Value weight) {
  const int asked = weight.as<Packed>()->bits;
  const Quantized codes = asked ? nullptr : stored_codes(weight.input(0));
  const int64_t bits = asked ? asked : codes ? codes->coding().bits : 8 * info(weight.dtype()).size;
  check_size(Checked(elements_in(weight) / 8) * bits + spent_);
  PackedMatrices packed = cpu::pack(weight, cpu_, [&](Value rows) { return evaluate(rows); });
  for (gemm::PackedWeight &matrix : packed.matrices) {
    spend(matrix.byte_count());
    matrix.move_to(packed_weights_);
  }
  return packed;
}

void Compiler::spend(Checked bytes) {
  const Checked total = bytes + spent_;
  check_size(total);
  spent_ = total.value();
}

void Compiler::check_size(Checked bytes) const {
  if (bytes.at_most(max_bytes_)) return;
  fail(TW_ERR_LIMIT, "the model's constants need at least ", bytes.or_max(),
       " bytes, and the limit max_bytes is ", max_bytes_);
}

}  // namespace tw::model::cpu
