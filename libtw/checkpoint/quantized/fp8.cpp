// Float8 codes with a scale for the tensor, for each channel or for each block.
#include <algorithm>
#include <numeric>

#include "backend/cpu/copy.h"
#include "checkpoint/quantized/schemes.h"

namespace tw::quantized {
namespace {

constexpr std::string_view kMethods[] = {"fp8", "mxfp8", "fbgemm_fp8", "modelopt", "auto-round"};

std::vector<float> levels_of(tw_dtype dtype) {
  uint8_t codes[256];
  std::iota(std::begin(codes), std::end(codes), 0);
  std::vector<float> levels(256);
  copy(c_order_view(reinterpret_cast<std::byte *>(codes), dtype, {256}),
       c_order_view(reinterpret_cast<std::byte *>(levels.data()), TW_FLOAT32, {256}));
  return levels;
}

bool is_exponent(tw_dtype dtype) { return dtype == TW_FLOAT8_E8M0FNU || dtype == TW_UINT8; }

// Returns the names of the siblings that may hold the scales of `suffix`.
std::vector<std::string> scale_names(const Siblings &siblings, std::string_view suffix) {
  // ComfyUI writes "scale_weight", and Mistral "qscale_weight".
  std::vector<std::string> names{concat(suffix, "_scale_inv"), concat(suffix, "_scale"),
                                 concat("scale_", suffix), concat("qscale_", suffix)};
  std::erase_if(names, [&](const std::string &name) { return !siblings.find(name); });
  // DeepSeek's own files write "scale", but so do layers that have a parameter of that name.
  const Leaf *const plain = suffix == "weight" && names.empty() ? siblings.find("scale") : nullptr;
  if (plain && (plain->layout.dtype == TW_FLOAT8_E8M0FNU || method_of(siblings) == "fp8"))
    names.emplace_back("scale");
  return names;
}

// The blocks tile the last two dimensions. Any dimensions before those count experts.
std::optional<Dims> tile_block(const Dims &shape, const Dims &scales, const Dims &declared) {
  if (shape.size() < 2 || scales.size() != shape.size()) return std::nullopt;
  Dims block;
  for (int dim = 0, first_tiled = shape.size() - 2; dim < shape.size(); ++dim) {
    const auto size =
        block_size(shape[dim], scales[dim], dim < first_tiled ? 1 : declared[dim - first_tiled]);
    if (!size) return std::nullopt;
    block.push_back(*size);
  }
  return block;
}

Dims block_of(const Siblings &siblings, const Dims &shape, const Leaf &scales,
              std::string_view name) {
  Dims counts = scales.layout.shape;
  // ModelOpt gives each block's own dimensions a place.
  if (shape.size() == 2 && counts.size() == 4 && counts[1] == 1 && counts[3] == 1)
    counts = {counts[0], counts[2]};
  // One model may mix the blocks that its config declares with MXFP8's.
  if (const auto block = tile_block(shape, counts, {1, 32});
      block && is_exponent(scales.layout.dtype)) {
    if (!has_config(siblings)) refuse(unknown_method(siblings), ", and MXFP8 has several layouts");
    return *block;
  }
  const std::optional<Dims> declared = dims_of(lookup(siblings.config(), "weight_block_size"));
  if (declared) {
    const auto block = declared->size() == 2 ? tile_block(shape, counts, *declared) : std::nullopt;
    if (block) return *block;
    refuse_part(scales, name, concat("one for each block of ", *declared, " in ", shape));
  }
  if (const auto block = broadcast_block(shape, counts)) return *block;
  if (const auto block = tile_block(shape, counts, {0, 0})) return *block;
  refuse("its scales ", counts, " give no evident blocks of ", shape,
         ", and no config gives a weight_block_size");
}

Recipe describe(Parts &parts, std::string_view suffix, const std::vector<std::string> &names) {
  const Siblings &siblings = parts.siblings;
  const Leaf codes = parts.take(suffix);
  if (names.size() > 1) refuse("it has both ", quote(names[0]), " and ", quote(names[1]));
  const Leaf scales = parts.take(names[0]);
  if (!is_wide_float(scales.layout.dtype) && !is_exponent(scales.layout.dtype))
    refuse_part(scales, names[0], "floats of 16 bits or more, or exponents");
  if (scales.layout.dtype == TW_UINT8 && !has_config(siblings)) refuse(unknown_method(siblings));
  if (codes.layout.ndim() == 0) refuse_part(codes, suffix, "a vector or a matrix");
  if (suffix == "weight" && siblings.find("comfy_quant")) {
    const Value layer = parts.read_json("comfy_quant");
    if (!setting(layer, "format").starts_with("float8_") || has_setting(layer, "convrot"))
      refuse("libtw doesn't decode this variant of ComfyUI's ", quote(setting(layer, "format")));
  }
  if (siblings.find(concat(suffix, "_zero_point"))) refuse("it is float8 with a zero point");
  Recipe recipe = fp8_recipe(parts, "FP8", codes, scales,
                             block_of(siblings, codes.layout.shape, scales, names[0]));
  // "weight_scale_inv" multiplies, despite its name, except in GPTQModel's files, which say so.
  if (has_setting(siblings.config(), "weight_scale_semantics")) {
    if (setting(siblings.config(), "weight_scale_semantics") != "inverse")
      refuse("libtw doesn't know its weight_scale_semantics");
    recipe.scales =
        changed(std::move(recipe.scales), recipe.blocks(), [](float scale) { return 1 / scale; });
  }
  return recipe;
}

}  // namespace

std::optional<Dims> broadcast_block(const Dims &shape, const Dims &scales) {
  Dims block = shape;
  for (int dim = 0; dim < scales.size(); ++dim) {
    if (scales[dim] == 1) continue;
    if (dim >= shape.size() || scales[dim] != shape[dim]) return std::nullopt;
    block[dim] = 1;
  }
  return block;
}

Recipe fp8_recipe(const Parts &parts, const char *scheme, Leaf codes, Leaf scales, Dims block) {
  if (scales.layout.dtype == TW_UINT8) scales.layout.dtype = TW_FLOAT8_E8M0FNU;
  // A Coding's blocks lie along its rows, so a weight with a scale for each column is transposed.
  const int last = block.size() - 1;
  const bool is_transposed =
      last > 0 && block[last] == 1 && block[last - 1] >= codes.layout.shape[last - 1];
  if (is_transposed) {
    codes = transposed(std::move(codes));
    std::swap(block[last - 1], block[last]);
  }
  const Dims &shape = codes.layout.shape;
  return {.scheme = scheme,
          .shape = shape,
          .bits = 8,
          .block = block.back(),
          .codes = packed_along_rows(parts.rows_of(codes), shape.back(), 8),
          .scales = parts.by_block(scales, {shape, block}),
          .levels = levels_of(codes.layout.dtype),
          .is_transposed = is_transposed};
}

std::optional<Joined> join_fp8(const Siblings &siblings, std::string_view suffix) {
  if (!is_float8(siblings.find(suffix)->layout.dtype)) return std::nullopt;
  const std::vector<std::string> names = scale_names(siblings, suffix);
  if (names.empty()) return std::nullopt;
  if (has_config(siblings)) {
    if (std::ranges::count(kMethods, method_of(siblings)) == 0) return std::nullopt;
  } else if (!is_weight_name(suffix) || is_float8(siblings.find(names[0])->layout.dtype)) {
    return std::nullopt;  // it is an optimizer's state, or a whole model that was cast to float8
  }
  Parts parts(siblings);
  return parts.join(suffix, [&] { return describe(parts, suffix, names); });
}

}  // namespace tw::quantized
