// torchao's tensor subclasses. A pickle holds each as a wrapper whose attributes are its parts. In
// a safetensors file, part P of "a.weight" is "a._weight_P", and the other attributes are JSON in
// the metadata, under "a.weight".
#include <algorithm>
#include <numeric>
#include <ranges>

#include "checkpoint/document/json.h"
#include "checkpoint/quantized/schemes.h"
#include "core/minifloat.h"

namespace tw::quantized {
namespace {

constexpr std::string_view kFlatCodes = "_qdata";

// An instance of a subclass, in either form.
struct Instance {
  Parts &parts;
  std::string_view type;
  Value attributes;
  const Leaf *wrapper = nullptr;  // in a pickle
  std::string flat_prefix{};      // in safetensors, such as "_weight_"
  Value flat_parts{};             // in safetensors, the list of the parts' names

  const Leaf *inner(std::string_view name) const {
    return parts.siblings.document().leaf(lookup(attributes, name));
  }

  // A part may be in another shard, so the metadata says whether it exists.
  bool has(std::string_view name) const {
    if (wrapper) return inner(name);
    return std::ranges::any_of(items_in(flat_parts),
                               [&](Value part) { return part.is_text(name); });
  }

  Leaf take(std::string_view name) const {
    return wrapper ? parts.adopt(inner(name), name) : parts.take(concat(flat_prefix, name));
  }

  Leaf take_floats(std::string_view name) const {
    Leaf part = take(name);
    if (!is_wide_float(part.layout.dtype)) refuse_part(part, name, "floats of 16 bits or more");
    return part;
  }

  // Returns the wrapper in the attribute `name`.
  Instance unwrap(std::string_view name) const {
    const Leaf *const leaf = inner(name);
    if (!leaf || !leaf->wrapper.present()) refuse("its ", name, " is not a subclass of torchao");
    return {parts, callable_of(leaf->wrapper).name, leaf->attributes, leaf};
  }

  Grid grid(const Dims &shape) const {
    const std::optional<Dims> block = dims_of(lookup(attributes, "block_size"));
    if (!block || block->empty() || block->size() != shape.size() || std::ranges::min(*block) <= 0)
      refuse("its block_size doesn't fit its shape ", shape);
    return {shape, *block};
  }
};

void require_count(const Leaf &part, std::string_view name, const Dims &shape) {
  if (part.layout.count() != View{.shape = shape}.count())
    refuse_part(part, name, concat("of shape ", shape));
}

// `holder` has the int8 codes, with a scale and perhaps a zero point for each of `outer`'s blocks.
Recipe describe_affine(const Instance &outer, const Instance &holder, std::string_view codes_name,
                       int bits) {
  Parts &parts = outer.parts;
  const Leaf codes = holder.take(codes_name), scales = holder.take_floats("scale");
  if (codes.layout.dtype != TW_INT8) refuse_part(codes, codes_name, "int8");
  const Grid grid = outer.grid(codes.layout.shape);
  require_count(scales, "scale", grid.counts());
  Recipe recipe{.scheme = bits == 8 ? "torchao int8" : "torchao intx",
                .shape = grid.shape,
                .bits = bits,
                .block = grid.block.back(),
                .codes = signed_codes(parts.rows_of(codes), bits),
                .scales = parts.by_block(scales, grid),
                .zero = 1 << (bits - 1)};
  if (holder.has("zero_point")) {
    const Leaf zeros = holder.take("zero_point");
    // A float may be a zero point or an offset, by a convention that has changed between releases.
    if (info(zeros.layout.dtype).kind != DTypeKind::Signed)
      refuse_part(zeros, "zero_point", "integers");
    require_count(zeros, "zero_point", grid.counts());
    recipe.zeros = biased_zeros(parts.by_block(zeros, grid), recipe.blocks(), recipe.zero);
  }
  return recipe;
}

// torchao infers a float8 tensor's blocks from the shape of its scales, which must divide its own.
Recipe describe_float8(const Instance &holder, std::string_view codes_name) {
  const Leaf codes = holder.take(codes_name), scales = holder.take_floats("scale");
  const Dims &shape = codes.layout.shape, &counts = scales.layout.shape;
  if (!is_float8(codes.layout.dtype) || shape.empty()) refuse_part(codes, codes_name, "float8");
  if (const auto block = broadcast_block(shape, counts))
    return fp8_recipe(holder.parts, "torchao FP8", codes, scales, *block);
  Dims block;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (counts.size() != shape.size() || shape[dim] % counts[dim] != 0)
      refuse_part(scales, "scale", concat("one for each block of ", shape));
    block.push_back(shape[dim] / counts[dim]);
  }
  return fp8_recipe(holder.parts, "torchao FP8", codes, scales, block);
}

Recipe describe_intx(const Instance &tensor) {
  const Value dtype = lookup(tensor.attributes, "target_dtype");
  const std::string name = dtype.is(Kind::Global) ? std::string(dtype.global().name.substr(0, 8))
                                                  : setting(dtype, "_data");
  const bool is_narrow = name.size() == 4 && name >= "int1" && name <= "int7";
  return describe_affine(tensor, tensor, "qdata", is_narrow ? name[3] - '0' : 8);
}

// The codes are signed nibbles. The scales and the offsets, "zero_point", are (..., groups, N).
Recipe describe_int4(const Instance &tensor) {
  Parts &parts = tensor.parts;
  const Leaf codes = tensor.take("qdata");
  if (codes.layout.item_size() != 1 || codes.layout.ndim() < 2)
    refuse_part(codes, "qdata", "a matrix of bytes");
  Dims shape = codes.layout.shape;
  shape.back() *= 2;
  if (!tensor.wrapper && dims_of(lookup(tensor.attributes, "shape")) != shape)
    refuse_part(codes, "qdata", "half as wide as its shape");
  const Grid grid = tensor.grid(shape);
  const auto numbers = [&](std::string_view name) {
    const Leaf part = tensor.take_floats(name);
    if (part.layout.ndim() < 2 || transposed(part).layout.shape != grid.counts())
      refuse_part(part, name, concat("the transpose of ", grid.counts()));
    return parts.by_block(transposed(part), grid);
  };
  return {.scheme = "torchao int4",
          .shape = shape,
          .bits = 4,
          .block = grid.block.back(),
          .codes = changed(packed_along_rows(parts.rows_of(codes), shape.back(), 4), shape.back(),
                           [](uint8_t nibble) { return nibble ^ 8; }),
          .scales = numbers("scale"),
          .zero = 8,
          .offsets = numbers("zero_point")};
}

float rounded_to(tw_dtype dtype, float value) {
  if (dtype == TW_BFLOAT16) return BFloat16::nearest(value).widened();
  return dtype == TW_FLOAT16 ? Float16::nearest(value).widened() : value;
}

// The blocks run over the flattened weight. Their scales are int8 codes in blocks of their own,
// which torchao decodes in the weight's dtype.
Recipe describe_nf4(const Instance &tensor) {
  Parts &parts = tensor.parts;
  if (!tensor.wrapper) refuse("its shape is missing");
  const View &layout = tensor.wrapper->layout;
  const int64_t block = integer_setting(tensor.attributes, "block_size"),
                nested_block = integer_setting(tensor.attributes, "scaler_block_size");
  if (block <= 0 || nested_block <= 0 || layout.ndim() == 0) refuse("its block sizes are missing");
  const int64_t size = ceil_div(layout.count(), 2), blocks = ceil_div(layout.count(), block);
  const auto take = [&](std::string_view name, tw_dtype dtype, int64_t count) {
    Leaf part = dtype == TW_DTYPE_UNKNOWN ? tensor.take_floats(name) : tensor.take(name);
    if (dtype != TW_DTYPE_UNKNOWN && part.layout.dtype != dtype)
      refuse_part(part, name, info(dtype).name);
    require_count(part, name, {count});
    return part;
  };
  const Leaf codes = take("quantized_data", TW_UINT8, size),
             factors =
                 take("quantization_factor", TW_DTYPE_UNKNOWN, ceil_div(blocks, nested_block));
  const auto scales = [stored = parts.rows_of(take("quantized_scalers", TW_INT8, blocks), blocks),
                       divisors = parts.rows_of(factors, factors.layout.count()),
                       mean = parts.read_floats(take("scaler_mean", TW_DTYPE_UNKNOWN, 1))[0],
                       dtype = layout.dtype,
                       nested_block](int64_t first, int64_t count, float *into) {
    const int64_t low = first / nested_block;
    const std::vector<float> numerators = stored.floats(first, count),
                             denominators =
                                 divisors.floats(low, ceil_div(first + count, nested_block) - low);
    for (int64_t i = 0; i < count; ++i) {
      const float centred = numerators[i] / denominators[(first + i) / nested_block - low];
      into[i] = rounded_to(dtype, rounded_to(dtype, centred) + mean);
    }
  };
  const int64_t columns = layout.shape.back();
  return {.scheme = "torchao NF4",
          .shape = layout.shape,
          .bits = 4,
          .block = std::gcd(columns, block),
          .codes = flat_nibbles(parts.rows_of(codes, size), columns),
          .scales = numbers_by_flat_block(scales, columns, block),
          .levels = parts.read_floats(take("nf4", TW_DTYPE_UNKNOWN, 16))};
}

[[noreturn]] void refuse_type(std::string_view type) {
  refuse("libtw doesn't decode torchao's ", quote(type));
}

// Earlier releases held every format in this class, with an inner class for each layout.
Recipe describe_affine_quantized(const Instance &tensor) {
  const Instance layout =
      tensor.unwrap(tensor.has("tensor_impl") ? "tensor_impl" : "layout_tensor");
  if (layout.type.starts_with("Float8AQT") && !has_setting(layout.attributes, "transposed"))
    return describe_float8(layout, "float8_data");
  if (!layout.type.starts_with("PlainAQT")) refuse_type(layout.type);
  const int64_t least = integer_setting(tensor.attributes, "quant_min", INT8_MIN),
                most = integer_setting(tensor.attributes, "quant_max", INT8_MAX);
  int bits = 1;
  while (bits < 8 && (least < -(1 << (bits - 1)) || most >= 1 << (bits - 1))) ++bits;
  return describe_affine(tensor, layout, "int_data", bits);
}

Recipe describe_class(const Instance &tensor) {
  if (tensor.has("act_pre_scale"))
    refuse("its layer scales its input by 'act_pre_scale', which libtw doesn't fold in");
  if (tensor.type == "Int8Tensor") return describe_affine(tensor, tensor, "qdata", 8);
  if (tensor.type == "IntxUnpackedToInt8Tensor") return describe_intx(tensor);
  if (tensor.type == "Float8Tensor") return describe_float8(tensor, "qdata");
  if (tensor.type == "Int4Tensor") return describe_int4(tensor);
  if (tensor.type == "NF4Tensor") return describe_nf4(tensor);
  if (tensor.type == "AffineQuantizedTensor") return describe_affine_quantized(tensor);
  refuse_type(tensor.type);
}

// This wrapper only says how to quantize the layer's input.
constexpr std::string_view kActivationWrapper = "LinearActivationQuantizedTensor",
                           kWrappedWeight = "original_weight_tensor";

// The subclasses that are used in training keep the weight itself, and no codes.
bool wraps_only_floats(const Leaf &wrapper, const Document &document) {
  return std::ranges::all_of(
      entries_in(wrapper.attributes) | std::views::take(256), [&](Value item) {
        const Leaf *const inner = document.leaf(meaning(item));
        return !inner || (is_wide_float(inner->layout.dtype) && !inner->wrapper.present());
      });
}

Recipe describe_pickled(Parts &parts, const Leaf &wrapper) {
  const Instance tensor{parts, callable_of(wrapper.wrapper).name, wrapper.attributes, &wrapper};
  Recipe recipe =
      describe_class(tensor.type == kActivationWrapper ? tensor.unwrap(kWrappedWeight) : tensor);
  Dims shape = recipe.shape;
  if (recipe.is_transposed) std::swap(shape[shape.size() - 2], shape.back());
  if (shape != wrapper.layout.shape)
    refuse("its codes have the shape ", shape, ", but it has ", wrapper.layout.shape);
  return recipe;
}

Recipe describe_flat(Parts &parts, std::string_view name) {
  Document &document = parts.siblings.document();
  auto &annotations = memo_of(parts.siblings).annotations;
  if (!annotations) {
    annotations.emplace();
    for (const auto &[key, value] : document.annotations) {
      if (key.is_text() && value.is_text()) annotations->emplace(key.text(), value);
    }
  }
  const auto text = annotations->find(concat(parts.siblings.prefix(), name));
  if (text == annotations->end()) refuse("the file's metadata doesn't give its class");
  const Value entry = decode_json(text->second.text(), "its metadata", document.heap),
              type = lookup(entry, "_type"), names = lookup(entry, "_tensor_data_names");
  if (!type.is_text() || items_in(names).empty())
    refuse("its metadata lacks its class or its parts");
  const Instance tensor{parts, type.text(), lookup(entry, "_data"), nullptr, concat("_", name, "_"),
                        names};
  return describe_class(tensor);
}

}  // namespace

std::optional<Joined> join_torchao(const Siblings &siblings, std::string_view suffix) {
  Parts parts(siblings);
  if (suffix.starts_with('_') && suffix.ends_with(kFlatCodes) &&
      suffix.size() > kFlatCodes.size() + 1) {
    const std::string_view name = suffix.substr(1, suffix.size() - kFlatCodes.size() - 1);
    return parts.join(name, [&] { return describe_flat(parts, name); });
  }
  const Leaf &leaf = *siblings.find(suffix);
  const pickle::Global type = callable_of(leaf.wrapper);
  // An inner wrapper is a part of the outer one, and an optimizer's state is no weight.
  if (!type.module.starts_with("torchao.") || type.name.starts_with("OptimState") ||
      suffix == kWrappedWeight || suffix == "tensor_impl" || suffix == "layout_tensor" ||
      wraps_only_floats(leaf, siblings.document())) {
    return std::nullopt;
  }
  Joined joined = parts.join(suffix, [&] { return describe_pickled(parts, leaf); });
  joined.parts = {std::string(suffix)};
  return joined;
}

}  // namespace tw::quantized
