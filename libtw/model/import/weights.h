// The values of a program's parameters, buffers and constants.
#pragma once

#include <set>

#include "checkpoint/checkpoint.h"
#include "model/import/scope.h"

namespace tw::model {

struct Weight {
  std::string_view name;   // as in the state dict
  std::string_view input;  // of the exported graph
  Json meta;
  bool is_parameter, is_in_state_dict;
  // The index of the first weight that is the same tensor in torch, which may be this one.
  size_t tied_to;
  // Absent if neither the program nor the replacements have its elements. It may be of another
  // float dtype than the one declared.
  std::optional<Tensor> tensor{};
  // The tensor in the program's own file, which shows what it shares memory with.
  std::optional<Tensor> saved{};
};

// Lists the weights in the program's `signature`, with their tensors from `file`, or from
// `replacements` if that is given. Throws if the replacements don't match the program's state dict.
std::vector<Weight> find_weights(const Checkpoint &file, const Checkpoint *replacements,
                                 Json signature, const Scope &scope);

// Throws if one of the `changed` weights shares memory with a weight that it isn't tied to. Each
// piece of state has memory of its own, so the other weight would miss the change.
void check_apart(std::span<const Weight> weights, const std::set<size_t> &changed);

// Joins the first few names, and counts the rest.
std::string list_of(std::span<const std::string> names);

}  // namespace tw::model
