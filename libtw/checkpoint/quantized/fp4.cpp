// 4-bit floats (E2M1): MXFP4 as gpt-oss and DeepSeek store it, and NVFP4 as ModelOpt does.
#include "checkpoint/quantized/schemes.h"

namespace tw::quantized {
namespace {

constexpr std::string_view kBlocks = "_blocks";

// NAME_blocks is uint8 (..., N, K / 32, 16), and NAME_scales is uint8 (..., N, K / 32).
Recipe describe_blocks(Parts &parts, std::string_view suffix, std::string_view scales_name) {
  Leaf codes = parts.take(suffix);
  if (has_config(parts.siblings) && method_of(parts.siblings) != "mxfp4")
    refuse(unknown_method(parts.siblings));
  Dims shape = codes.layout.shape;
  if (shape.size() < 3 || shape.pop_back() != 16) refuse_part(codes, suffix, "blocks of 16 bytes");
  shape.back() *= 16;
  const std::optional<Dims> strides = reshaped_strides(codes.layout, shape);
  if (!strides) refuse("the blocks in a row of ", quote(suffix), " are not evenly spaced");
  codes.layout.shape = shape;
  codes.layout.strides = *strides;
  Recipe recipe = fp4_recipe(parts, codes, scales_name);
  // transformers multiplies by stacked experts from the right, as (experts, K, N).
  recipe.is_transposed = shape.size() == 3;
  return recipe;
}

Recipe describe_modelopt(Parts &parts) {
  Recipe recipe = fp4_recipe(parts, parts.take("weight"), "weight_scale");
  const float factor = take_number(parts, "weight_scale_2");
  recipe.scales = changed(std::move(recipe.scales), recipe.blocks(),
                          [factor](float scale) { return scale * factor; });
  return recipe;
}

}  // namespace

float take_number(Parts &parts, std::string_view suffix) {
  const Leaf part = parts.take_floats(suffix);
  if (part.layout.count() != 1) refuse_part(part, suffix, "one number");
  return parts.read_floats(part)[0];
}

Recipe fp4_recipe(Parts &parts, const Leaf &codes, std::string_view scales_name) {
  if (codes.layout.item_size() != 1 || codes.layout.ndim() < 2)
    refuse("its codes are ", codes.layout, ", but should be a matrix of bytes");
  Leaf scales = parts.take(scales_name);
  if (scales.layout.dtype == TW_UINT8) scales.layout.dtype = TW_FLOAT8_E8M0FNU;
  const bool is_mx = scales.layout.dtype == TW_FLOAT8_E8M0FNU;
  if (!is_mx && scales.layout.dtype != TW_FLOAT8_E4M3FN)
    refuse_part(scales, scales_name, "exponents or float8_e4m3fn");
  Grid grid{codes.layout.shape, Dims::filled(codes.layout.ndim(), 1)};
  grid.shape.back() *= 2;
  grid.block.back() = is_mx ? 32 : 16;
  require_shape(scales, scales_name, grid.counts());
  return {.scheme = is_mx ? "MXFP4" : "NVFP4",
          .shape = grid.shape,
          .bits = 4,
          .block = grid.block.back(),
          .codes = packed_along_rows(parts.rows_of(codes), grid.shape.back(), 4),
          .scales = parts.by_block(scales, grid),
          .levels = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6}};
}

std::optional<Joined> join_fp4(const Siblings &siblings, std::string_view suffix) {
  const tw_dtype dtype = siblings.find(suffix)->layout.dtype;
  Parts parts(siblings);
  if (dtype == TW_UINT8 && suffix.ends_with(kBlocks)) {
    const std::string_view name = suffix.substr(0, suffix.size() - kBlocks.size());
    const std::string scales = concat(name, "_scales");
    if (!siblings.find(scales) && method_of(siblings) != "mxfp4") return std::nullopt;
    return parts.join(name, [&] { return describe_blocks(parts, suffix, scales); });
  }
  if (suffix != "weight") return std::nullopt;
  // ComfyUI has ModelOpt's names but another layout, so only a config identifies this one.
  if (dtype == TW_UINT8 && siblings.find("weight_scale_2") && method_of(siblings) == "modelopt")
    return parts.join(suffix, [&] { return describe_modelopt(parts); });
  if (dtype != TW_INT8 && dtype != TW_FLOAT4_E2M1FN_X2) return std::nullopt;
  for (const std::string_view scales : {"weight_scale_inv", "scale"}) {
    const Leaf *const part = siblings.find(scales);
    if (part && part->layout.dtype == TW_FLOAT8_E8M0FNU && method_of(siblings) == "fp8")
      return parts.join(suffix, [&] { return fp4_recipe(parts, parts.take(suffix), scales); });
  }
  return std::nullopt;
}

}  // namespace tw::quantized
