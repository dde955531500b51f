// The formats that are written, and what they share in reading a caller's values.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/handle.h"
#include "writer/output.h"

namespace tw {

void write_torch_zip(const tw_value &value, Output &output);
void write_safetensors(const tw_value &value, const tw_value *metadata, Output &output);
void write_npz(const tw_value &value, Output &output);

// These check what a caller filled in.
std::span<const tw_value *const> items_of(const tw_value &value);
std::string_view text_of(const tw_value &value);
const Tensor &tensor_of(const tw_value &value);

// A sparse, quantized or meta tensor, as at TW_TREE_PARTS.
inline bool is_in_parts(const tw_value &value) {
  return value.kind == TW_VALUE_TENSOR && !value.tensor && value.count > 0;
}

struct NamedTensor {
  std::string_view name;
  const Tensor &tensor;
};

// The entries of a dict of tensors with distinct string keys, which is all that `format` can hold.
std::vector<NamedTensor> flat_tensors(const tw_value &value, std::string_view format);

}  // namespace tw
