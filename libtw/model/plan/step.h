// What a primitive's kernel sees of a plan.
#pragma once

#include <functional>

#include "backend/cpu/cpu.h"
#include "core/view.h"
#include "model/graph/graph.h"

namespace tw::model {

class Planner;

// Work that a plan does in each run. It allocates nothing, and throws only for bad data. Work
// that changes an input in place throws before it has written anything.
using Work = std::function<void(const Cpu &cpu)>;

// One node, being planned for one set of sizes. Planning a node should take well under a
// microsecond.
//
// The views that a Step returns have their final dtypes, shapes and strides, and stay at their
// addresses for as long as the plan. Their `data` is valid only during the work, and may change
// from run to run, so the work captures them by reference. They are aligned to their elements, and
// no stride is negative. An input may repeat elements, with a stride of 0.
//
// An `order` lists the dimensions from the outermost in memory to the innermost. An empty one is C
// order, and {0, 2, 3, 1} is channels-last.
class Step {
 public:
  explicit Step(Planner &planner) : planner_(planner) {}

  Value value() const;
  int64_t size(Size size);
  Dims sizes(const Shape &shape);
  // The shape of the result.
  const Dims &shape();

  // The input as it lies in memory.
  const View &input(size_t index);
  // Returns null if the input is absent.
  const View *optional_input(size_t index);
  // Returns `view` if it is dense in `order`, and otherwise a copy that is.
  const View &in_order(const View &view, const Dims &order = {});
  // Returns a view of the memory of `view`, which starts `offset` elements further on.
  const View &alias(const View &view, Dims shape, Dims strides, int64_t offset = 0);
  // Uninitialised memory that lasts for this step.
  const View &temporary(tw_dtype dtype, const Dims &shape, const Dims &order = {});

  // Returns `view`, whose memory outlives the plan and is never written.
  const View &fixed(const View &view);

  // Each step calls exactly one of the next four functions, after it has asked for its inputs.

  // The result gets new memory, dense in `order`.
  const View &output(const Dims &order = {});
  // As output(), but takes the memory of an input that has the same dtype, shape and strides, if no
  // later step needs it and no other input looks into it. It suits a kernel that can work in place.
  const View &output_in_place(const Dims &order = {});
  // The result starts with the elements of the input, whose memory it takes if it can.
  const View &output_over(size_t index);
  // The result is `view`, which came from this Step.
  void output_is(const View &view);

  // Adds work to the plan. Nothing runs if the result has no elements.
  void run(Work work);
  void copy(const View &source, const View &destination);

  // The work that is planned between these two calls is not run by the plan. close_loop() returns
  // it, for the caller to repeat. No step in between changes or reuses memory from before the loop,
  // and what they leave stays valid in the step that closes it. Loops may nest. If the result of
  // that step has no elements, the plan runs the work once itself.
  void open_loop();
  Work close_loop();

 private:
  Planner &planner_;
};

// The order of the dimensions of `view` in memory, for a result that should be laid out like it.
// Dimensions that are repeated or of size 1 keep their places.
Dims order_of(const View &view);

// Plans one node.
using PlanStep = std::function<void(Step &step)>;

}  // namespace tw::model
