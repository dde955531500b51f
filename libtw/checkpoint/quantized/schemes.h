// The schemes, each of which has the type Scheme and a file of its own.
#pragma once

#include "checkpoint/quantized/recipe.h"

namespace tw::quantized {

std::optional<Joined> join_awq(const Siblings &siblings, std::string_view suffix);
std::optional<Joined> join_bitsandbytes(const Siblings &siblings, std::string_view suffix);
std::optional<Joined> join_compressed_tensors(const Siblings &siblings, std::string_view suffix);
std::optional<Joined> join_fp4(const Siblings &siblings, std::string_view suffix);
std::optional<Joined> join_fp8(const Siblings &siblings, std::string_view suffix);
std::optional<Joined> join_gptq(const Siblings &siblings, std::string_view suffix);
std::optional<Joined> join_torchao(const Siblings &siblings, std::string_view suffix);

// The functions below serve formats that several schemes store under names of their own.

// Returns the `packing_format` of auto-round, which writes GPTQ's or AWQ's layout, or nothing for
// another method.
std::optional<std::string> auto_round_packing(const Siblings &siblings);

// Returns the size of a layer's groups, from the config if all layers have the same one.
int64_t group_size_of(const Siblings &siblings, int64_t columns, int64_t groups);

// `codes` is float8, and `scales` has a number for each block. A uint8 scale is an exponent.
Recipe fp8_recipe(const Parts &parts, const char *scheme, Leaf codes, Leaf scales, Dims block);

// Returns the blocks of a weight that has one scale, or one for each row, column or matrix.
std::optional<Dims> broadcast_block(const Dims &shape, const Dims &scales);

// `codes` has bytes of two E2M1 numbers, low nibble first. The part `scales_name` has an E8M0 scale
// for each 32 numbers, or an E4M3 scale for each 16.
Recipe fp4_recipe(Parts &parts, const Leaf &codes, std::string_view scales_name);

// Returns the one number in a part.
float take_number(Parts &parts, std::string_view suffix);

}  // namespace tw::quantized
