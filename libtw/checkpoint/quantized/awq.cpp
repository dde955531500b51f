// AWQ, as AutoAWQ writes it, in 4 bits. For N outputs, K inputs and G groups:
//             gemm                gemv
//   qweight   int32 (K, N / 8)    int32 (N, K / 8)
//   qzeros    int32 (G, N / 8)    int32 (N, W), where 8 * W is G with some padding
//   scales    float (G, N)        float (N, 8 * W)
#include "checkpoint/quantized/schemes.h"

namespace tw::quantized {
namespace {

Recipe describe_gemm(Parts &parts, const Leaf &qweight, const Leaf &qzeros, const Leaf &scales) {
  const int64_t inputs = qweight.layout.shape[0], outputs = qweight.layout.shape[1] * 8,
                groups = qzeros.layout.shape[0];
  require_shape(qzeros, "qzeros", {groups, outputs / 8});
  require_shape(scales, "scales", {groups, outputs});
  const auto fields = [&](const Leaf &part) {
    return packed_across_rows(parts.rows_of(transposed(part)), 4, FieldOrder::Awq);
  };
  return {.scheme = "AWQ",
          .shape = {outputs, inputs},
          .bits = 4,
          .block = group_size_of(parts.siblings, inputs, groups),
          .codes = fields(qweight),
          .scales = parts.by_block(transposed(scales), {{outputs, groups}, {1, 1}}),
          .zeros = fields(qzeros)};
}

Recipe describe_gemv(Parts &parts, const Leaf &qweight, const Leaf &qzeros, const Leaf &scales) {
  const int64_t outputs = qweight.layout.shape[0], inputs = qweight.layout.shape[1] * 8,
                padded = qzeros.layout.shape[1] * 8;
  require_shape(qzeros, "qzeros", {outputs, padded / 8});
  require_shape(scales, "scales", {outputs, padded});
  // The padding hides the number of groups, so only the config gives their size.
  const int64_t declared = integer_setting(parts.siblings.config(), "group_size"),
                block = declared < 0 ? inputs : declared;
  if (block == 0 || has_setting(parts.siblings.config(), "dynamic"))
    refuse("its config gives no single group_size");
  const int64_t groups = ceil_div(inputs, block), words_in_step = ceil_div(128, block);
  if (padded != 8 * round_up(ceil_div(groups, 8), words_in_step))
    refuse("its scales ", scales.layout.shape, " don't fit the group_size ", declared);
  return {.scheme = "AWQ",
          .shape = {outputs, inputs},
          .bits = 4,
          .block = block,
          .codes = packed_along_rows(parts.rows_of(qweight), inputs, 4),
          .scales = numbers_by_block(parts.rows_of(scales), {{outputs, groups}, {1, 1}}),
          .zeros = packed_along_rows(parts.rows_of(qzeros), groups, 4)};
}

Recipe describe(Parts &parts) {
  const Value config = parts.siblings.config();
  bool is_gemv = false;
  for (const std::string_view key : {"version", "format", "checkpoint_format"}) {
    const std::string layout = setting(config, key);
    if (!layout.empty() && layout != "gemm" && layout != "gemv")
      refuse("libtw doesn't decode AWQ's ", key, " ", quote(layout));
    is_gemv = is_gemv || layout == "gemv";
  }
  if (integer_setting(config, "bits", 4) != 4) refuse("libtw decodes AWQ only in 4 bits");
  const Leaf qweight = parts.take("qweight", TW_INT32, 2),
             qzeros = parts.take("qzeros", TW_INT32, 2), scales = parts.take_floats("scales");
  return (is_gemv ? describe_gemv : describe_gemm)(parts, qweight, qzeros, scales);
}

}  // namespace

std::optional<Joined> join_awq(const Siblings &siblings, std::string_view suffix) {
  if (suffix != "qweight") return std::nullopt;
  if (method_of(siblings) != "awq" && !auto_round_packing(siblings).value_or("").ends_with("awq"))
    return std::nullopt;
  Parts parts(siblings);
  return parts.join("weight", [&] { return describe(parts); });
}

}  // namespace tw::quantized
