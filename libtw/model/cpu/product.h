// What the kernels that multiply by weights share.
#pragma once

#include "model/cpu/kernel.h"
#include "model/graph/primitives/products.h"
#include "ops/gemm/cpu/prepared.h"

namespace tw::model::cpu {

// The input of a node that is the B (..., k, n) of its products. If that input is a constant, it is
// packed, once for all the nodes of a kind that multiply by it.
class WeightInput {
 public:
  WeightInput(Setup &setup, size_t index);

  // The result is absent if the input is.
  gemm::Weight in(Step &step) const {
    return {packed_ ? nullptr : step.optional_input(index_), packed_.get()};
  }

 private:
  size_t index_;
  std::shared_ptr<const gemm::PackedWeight> packed_;
};

// `bias` and `residual` may be null.
gemm::PreparedProduct product_of(const MatMul &op, const View &a, gemm::Weight b, const View &c,
                                 const View *bias, const View *residual);

// Returns the input, or a copy if its rows are not contiguous. Returns null if it is absent.
const View *input_with_contiguous_rows(Step &step, size_t index);

}  // namespace tw::model::cpu
