// The formats that are written, and what they share.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "writer/output.h"
#include "writer/values.h"

namespace tw {

void write_torch_zip(const tw_value &value, std::string_view scheme_record, Output &output);
void write_safetensors(const tw_value &value, const tw_value *metadata, Output &output);
void write_npz(const tw_value &value, std::string_view scheme_record, Output &output);

// The limit is deeper than Python itself can pickle, and shallow enough for a small native stack.
inline constexpr size_t kMaxPickleDepth = 500;

// Whether torch's safe mode can make this object: an OrderedDict or a torch.device, say.
bool is_safe_object(const tw_value &object);

// The alternating keys and values of a dict of dense tensors with distinct string keys. It throws
// for any other value, saying that `holder` can't hold it.
std::span<const tw_value *const> flat_entries(const tw_value &value, std::string_view holder);

// The tensors of a dict that flat_entries() accepts, as they are to be written.
std::vector<Outgoing> flat_tensors(const tw_value &value, std::string_view holder,
                                   const Output &output);

std::string json_string(std::string_view text);

}  // namespace tw
