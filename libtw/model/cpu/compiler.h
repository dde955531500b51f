// Prepares a graph for the CPU: computes its constants, and gives each other node a kernel.
#pragma once

#include "core/huge_page_pool.h"
#include "model/cpu/kernel.h"
#include "model/plan/schedule.h"

namespace tw::model::cpu {

// A constant is computed when a kernel asks for it, by a small schedule of its own. A weight that
// is folded, merged and packed therefore passes through memory once, and only its packed form
// stays.
class Compiler {
 public:
  Compiler(const Cpu &cpu, int64_t max_bytes) : cpu_(cpu), max_bytes_(max_bytes) {}

  Schedule compile(Graph &graph);

  // Computes a constant, in C order, and counts it against the limit on memory.
  Tensor compute(Value value);
  // Computes a constant that the model won't keep, in C order.
  Tensor evaluate(Value value);

 private:
  class Builder;

  Tensor take(Value value);
  PackedMatrices pack(Value weight);
  void spend(Checked bytes);
  void check_size(Checked bytes) const;

  const Cpu cpu_;
  const int64_t max_bytes_;
  int64_t spent_ = 0;
  HugePagePool packed_weights_;
};

}  // namespace tw::model::cpu
