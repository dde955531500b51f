// bitsandbytes: LLM.int8() with the largest magnitude of each row, and NF4 and FP4, whose blocks
// run over the flattened weight. The tensors describe both, so neither needs a config.
#include <numeric>

#include "checkpoint/quantized/schemes.h"

namespace tw::quantized {
namespace {

// Early releases saved the format as text, and later ones save 0 for "row".
bool is_in_rows(Parts &parts) {
  const Siblings &siblings = parts.siblings;
  if (siblings.find("weight_format"))
    return parts.read_floats(parts.take("weight_format")) == std::vector{0.0f};
  Document &document = siblings.document();
  std::optional<Named> &scalars = memo_of(siblings).scalars;
  if (!scalars) scalars = Naming(document, document.root).scalars(document.heap.budget(), 0);
  const auto index = scalars->names.find(concat(siblings.prefix(), "weight_format"));
  return !index || scalars->values[*index].is_text("row");
}

Recipe describe_int8(Parts &parts) {
  const Leaf codes = parts.take("weight", TW_INT8, 2), maxima = parts.take_floats("SCB");
  const Dims &shape = codes.layout.shape;
  require_shape(maxima, "SCB", {shape[0]});
  if (!is_in_rows(parts)) refuse("its weight_format is a tiled one, which libtw doesn't decode");
  return {.scheme = "bitsandbytes int8",
          .shape = shape,
          .bits = 8,
          .block = shape[1],
          .codes = signed_codes(parts.rows_of(codes), 8),
          .scales = changed(parts.by_block(maxima, {shape, {1, shape[1]}}), 1,
                            [](float maximum) { return maximum / 127; }),
          .zero = 128};
}

int64_t positive_setting(Value state, std::string_view key) {
  const int64_t value = integer_setting(state, key);
  if (value <= 0) refuse("its quant_state has no positive ", key);
  return value;
}

Leaf take_vector(Parts &parts, const std::string &suffix, int64_t size) {
  Leaf part = parts.take_floats(suffix);
  require_shape(part, suffix, {size});
  return part;
}

// With double quantization, the maxima are 8-bit codes themselves, in blocks and with an offset.
Rows<float> nested_maxima(Parts &parts, std::string_view name, Value state, int64_t count) {
  const Leaf stored = parts.take(concat(name, ".absmax"), TW_UINT8, 1);
  require_shape(stored, concat(name, ".absmax"), {count});
  const int64_t block = positive_setting(state, "nested_blocksize"),
                blocks = ceil_div(count, block);
  const Value offset = lookup(state, "nested_offset");
  if (!offset.is(Kind::Float) && !offset.is(Kind::Int))
    refuse("its quant_state has no nested_offset");
  return [codes = parts.rows_of(stored, count),
          scales =
              parts.rows_of(take_vector(parts, concat(name, ".nested_absmax"), blocks), blocks),
          levels = parts.read_floats(take_vector(parts, concat(name, ".nested_quant_map"), 256)),
          mean = offset.is(Kind::Int) ? static_cast<float>(offset.integer())
                                      : static_cast<float>(offset.real()),
          block](int64_t first, int64_t size, float *into) {
    const Bytes bytes = codes.bytes(first, size);
    const int64_t low = first / block;
    const std::vector<float> factors = scales.floats(low, ceil_div(first + size, block) - low);
    for (int64_t i = 0; i < size; ++i) {
      into[i] =
          levels[static_cast<uint8_t>(bytes.data[i])] * factors[(first + i) / block - low] + mean;
    }
  };
}

Recipe describe_4bit(Parts &parts, std::string_view name, const std::string &state_name) {
  Leaf codes = parts.take(name);
  const Value state = parts.read_json(state_name);
  const std::string type = setting(state, "quant_type");
  if (type.size() != 3 || !state_name.ends_with(type))
    refuse("its quant_state has the quant_type ", quote(type));
  const std::optional<Dims> shape = dims_of(lookup(state, "shape"));
  if (!shape || shape->empty()) refuse("its quant_state has no shape");
  const int64_t count = c_order_view(nullptr, TW_FLOAT32, *shape).count(),
                size = ceil_div(count, 2);
  // The bytes may be labelled with any dtype, which lets FSDP shard them with the other weights.
  if (codes.layout.byte_count() != size || !is_in_c_order(codes.layout))
    refuse_part(codes, name, concat(size, " contiguous bytes for the shape ", *shape));
  codes.layout = c_order_view(nullptr, TW_UINT8, {size});

  const int64_t block = positive_setting(state, "blocksize"), blocks = ceil_div(count, block);
  const Rows<float> maxima =
      lookup(state, "nested_blocksize").present()
          ? nested_maxima(parts, name, state, blocks)
          : parts.by_block(take_vector(parts, concat(name, ".absmax"), blocks),
                           {{blocks, 1}, {1, 1}});
  return {.scheme = type == "nf4" ? "bitsandbytes NF4" : "bitsandbytes FP4",
          .shape = *shape,
          .bits = 4,
          .block = std::gcd(shape->back(), block),
          .codes = flat_nibbles(parts.rows_of(codes, size), shape->back()),
          .scales = numbers_by_flat_block(maxima, shape->back(), block),
          .levels = parts.read_floats(take_vector(parts, concat(name, ".quant_map"), 16))};
}

}  // namespace

std::optional<Joined> join_bitsandbytes(const Siblings &siblings, std::string_view suffix) {
  Parts parts(siblings);
  for (const std::string_view type : {"nf4", "fp4"}) {
    const std::string state = concat(suffix, ".quant_state.bitsandbytes__", type);
    if (siblings.find(state))
      return parts.join(suffix, [&] { return describe_4bit(parts, suffix, state); });
  }
  if (suffix != "weight" || !siblings.find("SCB")) return std::nullopt;
  return parts.join(suffix, [&] { return describe_int8(parts); });
}

}  // namespace tw::quantized
