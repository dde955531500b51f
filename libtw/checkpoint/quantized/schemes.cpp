// The table of schemes, and the last one in it, which recognizes codes that no other one decodes.
#include "checkpoint/quantized/schemes.h"

#include <algorithm>

#include "checkpoint/quantized/ggml.h"

namespace tw::quantized {
namespace {

// The endings of names that say that a tensor holds codes: those of GPTQ's and AWQ's relatives,
// compressed-tensors, HQQ, QuIP# and Gemma.
constexpr std::string_view kCodeEndings[] = {"qweight", "weight_packed", "proj_packed",
                                             "W_q",     "Qidxs",         "embedding_quantized"};

// Ordinary names that hold codes if a certain tensor is beside them.
constexpr std::pair<std::string_view, std::string_view> kCodesBeside[] = {
    {"codes", "codebooks"},           // AQLM
    {"B", "s"},                       // Marlin
    {"B", "s_channel"},               // QQQ
    {"B_24", "B_meta"},               // sparse Marlin
    {"q_weight", "q_scale"},          // EXL2
    {"trellis", "suh"},               // EXL3
    {"trellis", "SU"},                // QTIP
    {"indices", "centroids.weight"},  // VPTQ
    {"bitmask", "compressed"},        // compressed-tensors' sparse formats
    {"blocks", "scales"},             // OpenAI's own files of gpt-oss
    {"_data", "_scale"},              // quanto, in 8 bits
};

// What may hold the scales of a weight: its own name with an ending, or a name by itself.
constexpr std::string_view kScaleEndings[] = {"_scale",  "_scale_inv",    "_scales",
                                              "_scaler", "_weight_scale", "_zero_point",
                                              "_sf",     ".absmax",       ".quant_map"};
constexpr std::string_view kScaleNames[] = {"scale",        "scales", "scales_and_zeros",
                                            "scale_weight", "SCB",    "comfy_quant"};

// Under these methods, the schemes know the names of all codes.
constexpr std::string_view kKnownMethods[] = {
    "gptq",  "awq",      "auto-round", "bitsandbytes",       "fp8",    "mxfp8",
    "mxfp4", "modelopt", "fbgemm_fp8", "compressed-tensors", "torchao"};

bool may_be_codes(tw_dtype dtype) {
  const DTypeInfo &type = info(dtype);
  const bool is_integer = type.kind == DTypeKind::Signed || type.kind == DTypeKind::Unsigned;
  return (is_integer && type.size <= 4) || is_float8(dtype) || type.kind == DTypeKind::Packed;
}

// Returns the siblings that look like the scales of `suffix`. In a model that was cast to float8
// as a whole, a parameter with such a name is float8 too.
std::vector<std::string> scales_of(const Siblings &siblings, std::string_view suffix) {
  std::vector<std::string> names;
  for (const std::string_view ending : kScaleEndings) names.push_back(concat(suffix, ending));
  if (suffix == "weight") names.insert(names.end(), std::begin(kScaleNames), std::end(kScaleNames));
  const tw_dtype dtype = siblings.find(suffix)->layout.dtype;
  std::erase_if(names, [&](const std::string &name) {
    const Leaf *const scales = siblings.find(name);
    return !scales || (is_float8(dtype) && scales->layout.dtype == dtype);
  });
  return names;
}

// A tool that casts every tensor turns codes into floats, and leaves their scales beside them. A
// float weight with scales is also what quantization-aware training saves, so the config decides.
std::optional<std::string> scales_of_widened(const Siblings &siblings, std::string_view suffix) {
  for (const std::string_view ending : {"_scale_inv", "_scale"}) {
    if (!siblings.find(concat(suffix, ending))) continue;
    const std::string method = method_of(siblings), format = setting(siblings.config(), "format");
    const bool is_compressed = method == "compressed-tensors" && format != "dense" &&
                               format != "fakequant" &&
                               setting(siblings.config(), "quantization_status") == "compressed";
    if (is_compressed || method == "fp8" || method == "fbgemm_fp8") return concat(suffix, ending);
  }
  return std::nullopt;
}

std::optional<Joined> find_unknown_codes(const Siblings &siblings, std::string_view suffix) {
  const View &layout = siblings.find(suffix)->layout;
  const auto found = [&](std::vector<std::string> others, std::string problem) {
    others.emplace(others.begin(), suffix);
    return Joined{std::string(suffix), std::move(others), {}, std::move(problem)};
  };
  if (!may_be_codes(layout.dtype)) {
    if (!is_wide_float(layout.dtype) || !is_weight_name(suffix)) return std::nullopt;
    // bitsandbytes may label its bytes as floats.
    if (const std::string maxima = concat(suffix, ".absmax"); siblings.find(maxima))
      return found({maxima}, "its quant_state is missing");
    const std::optional<std::string> scales = scales_of_widened(siblings, suffix);
    if (!scales) return std::nullopt;
    return found({*scales}, concat("it is ", info(layout.dtype).name, " but still has ",
                                   quote(*scales), ", so it may hold either codes or weights"));
  }
  if (layout.ndim() == 0 || layout.count() == 0) return std::nullopt;
  if (std::ranges::any_of(kCodeEndings, [&](auto ending) { return suffix.ends_with(ending); }))
    return found({}, unknown_method(siblings));
  for (const auto &[codes, other] : kCodesBeside) {
    if (suffix == codes && layout.ndim() >= 2 && siblings.find(other))
      return found({std::string(other)}, unknown_method(siblings));
  }
  // In fewer bits, quanto puts the codes a level below their scales.
  if (suffix == "_data" && siblings.prefix().ends_with("weight._data."))
    return found({}, unknown_method(siblings));

  if (!is_weight_name(suffix) && !has_config(siblings)) return std::nullopt;
  const std::vector<std::string> scales = scales_of(siblings, suffix);
  if (!scales.empty()) return found(scales, unknown_method(siblings));
  // A vector of bytes is a flattened matrix only if it is a layer's weight.
  const bool is_flat = suffix == "weight" && layout.dtype == TW_UINT8;
  if (!has_config(siblings) || (layout.ndim() < 2 && !is_flat)) return std::nullopt;
  // Nothing tells an unknown method's codes from an integer buffer, such as a mask.
  if (std::ranges::count(kKnownMethods, method_of(siblings)) == 0)
    return found({}, unknown_method(siblings));
  const bool is_unscaled_float8 = is_float8(layout.dtype) && suffix.find("scale") == suffix.npos;
  if (!is_weight_name(suffix) && !is_unscaled_float8) return std::nullopt;
  return found({}, "its config says that it is quantized, but its scales are missing");
}

// auto-round's config may mean AWQ or GPTQ, and compressed-tensors has float8 weights of its own.
constexpr Scheme kSchemes[] = {join_ggml, join_torchao, join_bitsandbytes,
                               join_awq,  join_gptq,    join_compressed_tensors,
                               join_fp8,  join_fp4,     find_unknown_codes};

}  // namespace

std::span<const Scheme> schemes() { return kSchemes; }

}  // namespace tw::quantized
