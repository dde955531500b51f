// How a primitive is bound to its kernel on the CPU.
#pragma once

#include <span>

#include "model/plan/step.h"
#include "tensor/tensor.h"

namespace tw::model::cpu {

struct PackedMatrices;

// One node, while its model is being loaded.
class Setup {
 public:
  virtual Value value() const = 0;
  virtual const Cpu &cpu() const = 0;

  // Whether take() can give the input. It is false for an absent input. A kernel must also work
  // when it is false for a weight.
  virtual bool is_constant(size_t input) const = 0;
  // Computes a constant input, for the kernel to pack. The tensor may have any strides. The model
  // keeps no copy, and the kernel's Step no longer has that input.
  virtual Tensor take(size_t input) = 0;
  // Returns a place for what the kernel makes of a constant input. Nodes of one kind that have the
  // same input get the same place, which starts empty. The kernel's Step no longer has that input.
  virtual std::shared_ptr<const void> &share(size_t input) = 0;
  // Returns the one copy of a Packed node's elements.
  virtual std::shared_ptr<const PackedMatrices> packed(Value weight) = 0;
  // Makes the kernel's Step have `other`, which may be absent, in the place of that input.
  virtual void replace(size_t input, Value other) = 0;

 protected:
  ~Setup() = default;
};

struct Kernel {
  const PrimitiveKind *kind;
  // Does what is needed only once. All threads share the PlanStep, so it changes nothing that it
  // holds.
  PlanStep (*prepare)(Setup &setup);
};

// The Kernel of a primitive that has something to prepare.
template <class P, PlanStep (*kPrepare)(const P &, Setup &)>
constexpr Kernel prepared() {
  return {&kKindOf<P>, [](Setup &setup) { return kPrepare(*setup.value().as<P>(), setup); }};
}

// The Kernel of any other primitive.
template <class P, void (*kPlan)(const P &, Step &)>
constexpr Kernel planned() {
  return {&kKindOf<P>, [](Setup &) -> PlanStep {
            return [](Step &step) { kPlan(*step.value().as<P>(), step); };
          }};
}

// Each is defined in the file of its name.
std::span<const Kernel> attention_kernels();
std::span<const Kernel> band_kernels();
std::span<const Kernel> convolution_kernels();
std::span<const Kernel> elementwise_kernels();
std::span<const Kernel> indexing_kernels();
std::span<const Kernel> packed_kernels();
std::span<const Kernel> pooling_kernels();
std::span<const Kernel> product_kernels();
std::span<const Kernel> recurrent_kernels();
std::span<const Kernel> reduction_kernels();
std::span<const Kernel> sorting_kernels();
std::span<const Kernel> source_kernels();
std::span<const Kernel> view_kernels();

}  // namespace tw::model::cpu
