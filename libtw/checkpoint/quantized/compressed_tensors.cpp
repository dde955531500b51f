// compressed-tensors, which llm-compressor writes. Its config has groups of layers, and selects
// each group's layers by their classes, which a checkpoint doesn't record. So a weight takes its
// settings from the groups that fit its tensors, and is refused if those disagree.
#include <algorithm>

#include "checkpoint/quantized/schemes.h"

namespace tw::quantized {
namespace {

constexpr const char *kScheme = "compressed-tensors";
constexpr size_t kMaxGroups = 256;

// A group's settings, as they apply to one weight.
struct Settings {
  int bits;
  Dims block;
};

// Returns the blocks that a group's strategy gives a weight, if `scales` has one number for each.
std::optional<Dims> block_of(Value weights, const Dims &shape, const Dims &scales) {
  std::string strategy = setting(weights, "strategy");
  const int64_t group_size = integer_setting(weights, "group_size");
  if (strategy.empty()) strategy = group_size > 0 ? "group" : group_size < 0 ? "channel" : "tensor";
  const int last = shape.size() - 1;
  Dims block = Dims::filled(shape.size(), 1);
  if (strategy == "tensor" || strategy == "channel") {
    const std::optional<Dims> found = broadcast_block(shape, scales);
    if (!found || found->back() != shape.back()) return std::nullopt;
    return (*found)[last - 1] == (strategy == "tensor" ? shape[last - 1] : 1) ? found
                                                                              : std::nullopt;
  }
  const std::optional<Dims> tile = dims_of(lookup(weights, "block_structure"));
  if (strategy == "group") {
    block[last] = group_size;
  } else if (strategy == "block" && tile && tile->size() == 2) {
    block[last - 1] = (*tile)[0];
    block[last] = (*tile)[1];
  } else {
    return std::nullopt;
  }
  if (std::ranges::min(block) <= 0 || Grid{shape, block}.counts() != scales) return std::nullopt;
  return block;
}

// Widths that don't divide 32 were once packed with spare bits in each word, and now have none.
bool is_packed_in(int64_t words, int64_t fields, int64_t bits) {
  return words == ceil_div(fields * bits, 32) &&
         (32 % bits == 0 || words != ceil_div(fields, 32 / bits));
}

// `words` is the length of a packed row, or 0 if each code has a byte.
Settings settings_of(const Siblings &siblings, std::string_view type, const Dims &shape,
                     int64_t words, const Leaf &scales, bool has_zeros) {
  const Values groups = entries_in(lookup(siblings.config(), "config_groups"));
  if (groups.size() > 2 * kMaxGroups) refuse("its config has too many config_groups");
  std::optional<Settings> found;
  for (size_t i = 1; i < groups.size(); i += 2) {
    const Value weights = lookup(groups[i], "weights"), symmetric = lookup(weights, "symmetric");
    const int64_t bits = integer_setting(weights, "num_bits", 8);
    const std::string declared_type = setting(weights, "type");
    if (!mapping_of(weights) || (declared_type.empty() ? "int" : declared_type) != type) continue;
    if (bits < 1 || bits > 8 || (words && !is_packed_in(words, shape.back(), bits))) continue;
    if (symmetric.is(Kind::Bool) && !symmetric.is_true() && !has_zeros) continue;
    const std::string order = setting(weights, "actorder");
    const bool needs_g_idx =
        order == "group" || order == "dynamic" || lookup(weights, "actorder").is_true();
    if (needs_g_idx && !siblings.find("weight_g_idx")) continue;
    const std::optional<Dims> block = block_of(weights, shape, scales.layout.shape);
    if (!block) continue;
    const auto same_block = [&](int dim) {
      return std::min(found->block[dim], shape[dim]) == std::min((*block)[dim], shape[dim]);
    };
    if (found && ((words && found->bits != bits) || !same_block(shape.size() - 1) ||
                  !same_block(shape.size() - 2))) {
      refuse("several of its config_groups fit its parts, and they disagree");
    }
    // Codes that have a byte each mean the same in any width that holds them.
    found = {std::max(found ? found->bits : 0, static_cast<int>(bits)), *block};
  }
  if (found) return *found;
  refuse("none of its config_groups fits ", type, " codes of shape ", shape, " with the scales ",
         scales.layout.shape, has_zeros ? "" : ", no zero points",
         siblings.find("weight_g_idx") ? "" : " and no g_idx");
}

// Each matrix of a stack packs its own zero points, so only single matrices are supported.
Rows<uint8_t> packed_zeros(Parts &parts, const Leaf &zeros, std::string_view name, const Grid &grid,
                           int bits) {
  const Dims counts = grid.counts();
  if (counts.size() != 2 || grid.block[0] != 1)
    refuse("libtw decodes packed zero points only for a matrix's rows or groups");
  require_shape(zeros, name, {ceil_div(counts[0] * bits, 32), counts[1]});
  return packed_across_rows(parts.rows_of(zeros), bits);
}

// A g_idx that was never set is filled with -1.
void apply_g_idx(Parts &parts, Recipe &recipe) {
  const Leaf *const g_idx = parts.siblings.find("weight_g_idx");
  if (!g_idx) return;
  const bool is_unset = g_idx->problem.empty() &&
                        g_idx->layout.shape == Dims{recipe.shape.back()} &&
                        std::ranges::max(parts.read_floats(*g_idx)) == -1;
  is_unset ? void(parts.take("weight_g_idx"))
           : parts.assign_groups(recipe, "weight_g_idx", recipe.blocks());
}

Dims unpacked_shape(Parts &parts, const Leaf &packed) {
  const Leaf part = parts.take("weight_shape");
  if (info(part.layout.dtype).kind != DTypeKind::Signed)
    refuse_part(part, "weight_shape", "integers");
  require_shape(part, "weight_shape", {packed.layout.ndim()});
  const Tensor sizes = parts.read(part, TW_INT64);
  Dims shape = packed.layout.shape;
  const Dims declared(std::span(reinterpret_cast<const int64_t *>(sizes.data()),
                                static_cast<size_t>(shape.size())));
  const int64_t most_columns = std::exchange(shape.back(), declared.back()) * 32;
  if (shape != declared || shape.back() <= 0 || shape.back() > most_columns)
    refuse("its weight_shape ", declared, " doesn't fit its codes ", packed.layout.shape);
  return shape;
}

Recipe describe_integers(Parts &parts, const Leaf &codes, std::string_view name) {
  const bool is_packed = codes.layout.dtype == TW_INT32;
  const std::string zeros_name = concat(name, "_zero_point");
  const Leaf scales = parts.take_floats(concat(name, "_scale"));
  const Dims shape = is_packed ? unpacked_shape(parts, codes) : codes.layout.shape;
  const bool has_zeros = parts.siblings.find(zeros_name);
  const auto [bits, block] = settings_of(
      parts.siblings, "int", shape, is_packed ? codes.layout.shape.back() : 0, scales, has_zeros);
  const Grid grid{shape, block};
  Recipe recipe{.scheme = kScheme,
                .shape = shape,
                .bits = bits,
                .block = block.back(),
                .codes = is_packed ? packed_along_rows(parts.rows_of(codes), shape.back(), bits)
                                   : signed_codes(parts.rows_of(codes), bits),
                .scales = parts.by_block(scales, grid),
                .zero = 1 << (bits - 1)};
  if (has_zeros) {
    const Leaf zeros = parts.take(zeros_name);
    if (is_packed && zeros.layout.dtype == TW_INT32) {
      recipe.zeros = packed_zeros(parts, zeros, zeros_name, grid, bits);
    } else {
      if (info(zeros.layout.dtype).kind != DTypeKind::Signed)
        refuse_part(zeros, zeros_name, "integers");
      require_shape(zeros, zeros_name, scales.layout.shape);
      recipe.zeros = biased_zeros(parts.by_block(zeros, grid), recipe.blocks(), recipe.zero);
    }
  }
  return recipe;
}

// Early releases stored zero points for floats too, although those are always symmetric.
void take_unused_zeros(Parts &parts, std::string_view name) {
  const std::string zeros_name = concat(name, "_zero_point");
  if (!parts.siblings.find(zeros_name)) return;
  const std::vector<float> zeros = parts.read_floats(parts.take(zeros_name));
  if (std::ranges::count(zeros, 0.0f) != std::ssize(zeros)) refuse("its floats have zero points");
}

Recipe describe_float8(Parts &parts, const Leaf &codes, std::string_view name) {
  const std::string scales_name = concat(name, "_scale");
  const Leaf *const stored = parts.siblings.find(scales_name);
  const bool is_mx =
      stored && (stored->layout.dtype == TW_UINT8 || stored->layout.dtype == TW_FLOAT8_E8M0FNU);
  const Leaf scales = is_mx ? parts.take(scales_name) : parts.take_floats(scales_name);
  take_unused_zeros(parts, name);
  return fp8_recipe(
      parts, "compressed-tensors FP8", codes, scales,
      settings_of(parts.siblings, "float", codes.layout.shape, 0, scales, false).block);
}

Recipe describe_float4(Parts &parts, const Leaf &codes) {
  Recipe recipe = fp4_recipe(parts, codes, "weight_scale");
  take_unused_zeros(parts, "weight");
  if (recipe.scheme == std::string_view("MXFP4")) return recipe;
  const float divisor = take_number(parts, "weight_global_scale");
  recipe.scales = changed(std::move(recipe.scales), recipe.blocks(),
                          [divisor](float scale) { return scale / divisor; });
  return recipe;
}

Recipe describe(Parts &parts, std::string_view suffix, std::string_view name) {
  const Value config = parts.siblings.config();
  const Leaf codes = parts.take(suffix);
  const std::string sparsity = setting(lookup(config, "sparsity_config"), "format");
  if (setting(config, "format") == "marlin-24" || (!sparsity.empty() && sparsity != "dense"))
    refuse("libtw doesn't decode sparse layouts");
  if (codes.layout.ndim() < 2) refuse_part(codes, suffix, "a matrix");
  const tw_dtype dtype = codes.layout.dtype;
  if (suffix != name && dtype != TW_INT32 && dtype != TW_UINT8)
    refuse_part(codes, suffix, "int32 or uint8");
  Recipe recipe = is_float8(dtype)    ? describe_float8(parts, codes, name)
                  : dtype == TW_UINT8 ? describe_float4(parts, codes)
                                      : describe_integers(parts, codes, name);
  if (name == "weight") apply_g_idx(parts, recipe);
  return recipe;
}

}  // namespace

std::optional<Joined> join_compressed_tensors(const Siblings &siblings, std::string_view suffix) {
  const tw_dtype dtype = siblings.find(suffix)->layout.dtype;
  const bool is_packed = suffix == "weight_packed";
  const bool has_bytes = (dtype == TW_INT8 || is_float8(dtype)) && is_weight_name(suffix);
  if (!is_packed && !has_bytes) return std::nullopt;
  const std::string method = method_of(siblings);
  if (method != "compressed-tensors" && method != "sparseml") return std::nullopt;
  const std::string_view name = is_packed ? "weight" : suffix;
  Parts parts(siblings);
  return parts.join(name, [&] { return describe(parts, suffix, name); });
}

}  // namespace tw::quantized
