#include "model/model.h"

#include <algorithm>
#include <mutex>

#include "backend/cpu/thread_pool.h"
#include "core/os/os.h"
#include "model/cpu/compiler.h"
#include "model/graph/primitives/sources.h"
#include "model/passes/passes.h"
#include "model/run/executor.h"
#include "model/run/inputs.h"

namespace tw::model {

// What a model shares with its copies.
struct Model::Shared {
  Program program;
  const InstructionSet *set;
  int64_t max_bytes;
  std::vector<Value> order;
  Schedule schedule;
  std::vector<BufferLayout> buffers;

  ForkSafeLock mutex;        // guards `idle`
  std::list<Executor> idle;  // there are as many executors as there have been runs at once

  Shared(Program given, const Settings &settings)
      : program(std::move(given)),
        set(settings.set),
        max_bytes(settings.max_bytes > 0 ? settings.max_bytes : os::memory_bytes()) {
    check_complete(program);
    with_context([&] { return program.label; }, [&] { compile(*program.graph, settings); });
  }

  void compile(Graph &graph, const Settings &settings) {
    cpu::Compiler compiler({set, num_threads()}, max_bytes);
    pack_weights(graph, program.parameters, settings.quantize);
    if (settings.rewrites) optimize(graph, [&](Value value) { return compiler.evaluate(value); });
    const std::vector<std::optional<CacheWrites>> caches = record_cache_writes(graph);
    order = graph.sort();
    schedule = compiler.compile(graph);
    for (size_t i = 0; i < graph.state.size(); ++i) {
      const bool is_record = i >= caches.size();
      buffers.emplace_back(compiler.compute(graph.state[i].initial),
                           is_record ? std::nullopt : caches[i]);
      buffers.back().is_record = is_record;
    }
    // The schedule has all that it needs of the weights, so their file can close.
    for (size_t i = 0; i < graph.node_count(); ++i) {
      if (graph.node(i).as<Constant>()) graph.node(i).node().primitive.reset();
    }
  }

  // Lends an executor to one run.
  class Loan {
   public:
    explicit Loan(Shared &shared) : shared_(shared) {
      const std::lock_guard lock(shared.mutex);
      if (shared.idle.empty()) {
        shared.idle.emplace_front(shared.schedule, shared.program.graph.get(), shared.max_bytes);
      }
      borrowed_.splice(borrowed_.begin(), shared.idle, shared.idle.begin());
    }
    ~Loan() {
      const std::lock_guard lock(shared_.mutex);
      shared_.idle.splice(shared_.idle.begin(), borrowed_);
      // A decoder's steps need a small part of the memory that its prompts did.
      if (shared_.buffers.empty()) return;
      const int64_t needed = shared_.idle.front().arena_used();
      for (Executor &executor : shared_.idle) executor.free_oversized_arena(needed);
    }

    Executor *operator->() { return &borrowed_.front(); }

   private:
    Shared &shared_;
    std::list<Executor> borrowed_;
  };
};

Model::Model(Program program, const Settings &settings)
    : shared_(std::make_shared<Shared>(std::move(program), settings)), state_(shared_->buffers) {}

Model::Model(const Model &other) : shared_(other.shared_), state_(other.copy_state()) {}

Buffers Model::copy_state() const {
  const std::lock_guard lock(turn_);
  return state_;
}

Model::~Model() = default;

const Program &Model::program() const { return shared_->program; }
bool Model::has_state() const { return !shared_->buffers.empty(); }

std::string Model::describe() const {
  std::vector<Value> computed;
  std::ranges::remove_copy_if(shared_->order, std::back_inserter(computed),
                              [](Value value) { return value.node().is_constant; });
  return model::describe(computed);
}

void Model::run(std::span<const View> inputs, Caller &caller) {
  const auto attempt = [&] {
    check_inputs(*program().graph, inputs);
    const Cpu cpu = {shared_->set, threads_allowed(caller.max_threads)};
    if (!has_state()) return Shared::Loan(*shared_)->run(inputs, {}, caller, cpu);

    const std::lock_guard turn(turn_);
    const std::span<const Bytes> memory = state_.begin_run();
    Shared::Loan executor(*shared_);
    try {
      executor->run(inputs, memory, caller, cpu);
    } catch (...) {
      state_.abandon_run(executor->changed_state());
      throw;
    }
    state_.end_run();
  };
  with_context([&] { return program().label; }, attempt);
}

void Model::reset() {
  const std::lock_guard lock(turn_);
  state_.reset();
}

}  // namespace tw::model
