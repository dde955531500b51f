// GPTQ, as AutoGPTQ, GPTQModel and auto-round write it. For N outputs, K inputs and G groups:
//   qweight  int32 (K * bits / 32, N)   packed along K, lowest bits first
//   qzeros   int32 (G, N * bits / 32)   packed along N
//   scales   float (G, N)
//   g_idx    int32 (K), optional        the group of each input
#include <algorithm>
#include <bit>

#include "checkpoint/quantized/schemes.h"

namespace tw::quantized {
namespace {

// How the zero points are stored. The first format subtracts 1 from each, and its writers differ in
// what a zero point of 0 then does to its neighbours.
enum class Zeros {
  Plain,          // gptq_v2
  LessOne,        // each field wraps around by itself
  LessOneByWord,  // GPTQModel subtracts from whole words, so that a 0 borrows from the next field
  Middle,         // every zero point is 2^(bits - 1)
  Unknown,
};

// Returns the major and minor version of GPTQModel, if the config says that it wrote the file.
std::optional<std::pair<int, int>> gptqmodel_version(Value config) {
  constexpr std::string_view kName = "gptqmodel:";
  const Value quantizer = lookup(lookup(config, "meta"), "quantizer");
  for (const Value entry : {quantizer, item_of(quantizer, 0), item_of(quantizer, 1)}) {
    if (!entry.is_text() || !entry.text().starts_with(kName)) continue;
    std::string_view rest = entry.text().substr(kName.size(), 32);
    const auto next = [&] {
      const std::string_view digits = rest.substr(0, rest.find('.'));
      rest.remove_prefix(std::min(digits.size() + 1, rest.size()));
      return parse_number<int>(digits).value_or(0);
    };
    return std::pair{next(), next()};
  }
  return std::nullopt;
}

Zeros declared_zeros(const Siblings &siblings, int bits) {
  const Value config = siblings.config();
  if (const std::optional<std::string> packing = auto_round_packing(siblings)) {
    if (*packing == "auto_round" || packing->ends_with("gptqmodel")) return Zeros::Plain;
    return packing->ends_with("gptq") ? Zeros::LessOne : Zeros::Unknown;
  }
  std::string format = setting(config, "checkpoint_format");
  if (format.empty()) format = setting(config, "format");
  if (format == "gptq_v2") return Zeros::Plain;
  const auto version = gptqmodel_version(config);
  if (!version) return Zeros::LessOne;
  if (bits != 3) return Zeros::LessOneByWord;
  // Release 7.7 wraps each 3-bit field. Some earlier ones subtracted other constants from the
  // words.
  return *version >= std::pair{7, 7} ? Zeros::LessOne : Zeros::Unknown;
}

void refuse_other_layouts(Value config) {
  if (has_setting(config, "is_marlin_format")) refuse("libtw doesn't decode Marlin's layout");
  for (const std::string_view key : {"checkpoint_format", "format"}) {
    const std::string format = setting(config, key);
    if (!format.empty() && format != "gptq" && format != "gptq_v2")
      refuse("libtw doesn't decode GPTQ's ", key, " ", quote(format));
  }
}

// GPTQModel's and auto-round's settings for single layers.
constexpr std::string_view kOverrides[] = {"dynamic", "extra_config"};

bool has_overrides(Value config) {
  return std::ranges::any_of(kOverrides, [&](auto key) { return has_setting(config, key); });
}

// Returns the field that fills the first `groups` rows of qzeros, if they have only one.
std::optional<int> sole_field(const Parts &parts, const Leaf &qzeros, int64_t groups,
                              int64_t outputs, int bits) {
  parts.siblings.document().inflate(groups * outputs);
  std::vector<uint8_t> fields(groups * outputs);
  Leaf rows = qzeros;
  rows.layout.shape[0] = groups;
  packed_along_rows(parts.rows_of(rows), outputs, bits)(0, groups, fields.data());
  const auto [least, most] = std::ranges::minmax(fields);
  return least == most ? std::optional<int>(least) : std::nullopt;
}

// Every zero point of a symmetric layer is 2^(bits - 1), so its stored fields show the convention,
// whatever the config calls it. Only a layer whose first group belies the config is read in full.
Zeros zeros_of(const Parts &parts, const Leaf &qzeros, int64_t outputs, int bits) {
  const Value config = parts.siblings.config(), sym = lookup(config, "sym");
  const Zeros declared = declared_zeros(parts.siblings, bits);
  if (sym.is(Kind::Bool) && !sym.is_true() && !has_overrides(config)) return declared;
  const int middle = 1 << (bits - 1);
  const std::optional<int> field = sole_field(parts, qzeros, 1, outputs, bits);
  const bool is_belied = declared == Zeros::Unknown ? field.has_value()
                         : declared == Zeros::Plain ? field == middle - 1
                                                    : field == middle;
  return is_belied && sole_field(parts, qzeros, qzeros.layout.shape[0], outputs, bits)
             ? Zeros::Middle
             : declared;
}

// The config may override the width for some layers by patterns, but the shapes give it too.
int bits_of(Value config, const Leaf &qweight, const Leaf &qzeros, const Leaf *g_idx) {
  const int64_t words = qweight.layout.shape[0], outputs = qweight.layout.shape[1];
  int found = 0;
  for (const int bits : {2, 3, 4, 8}) {
    if (!has_overrides(config) && integer_setting(config, "bits", bits) != bits) continue;
    const bool fits_inputs = g_idx ? g_idx->layout.count() <= words * 32 &&
                                         ceil_div(g_idx->layout.count() * bits, 32) == words
                                   : words * 32 % bits == 0;
    if (!fits_inputs || ceil_div(outputs * bits, 32) != qzeros.layout.shape[1]) continue;
    if (found) refuse("its shapes fit both ", found, " and ", bits, " bits");
    found = bits;
  }
  if (found) return found;
  refuse("its qweight ", qweight.layout.shape, ", qzeros ", qzeros.layout.shape,
         g_idx ? concat(" and g_idx ", g_idx->layout.shape) : "",
         " don't fit the config's bits, which must be 2, 3, 4 or 8");
}

Recipe describe(Parts &parts) {
  const Value config = parts.siblings.config();
  refuse_other_layouts(config);
  const Leaf qweight = parts.take("qweight", TW_INT32, 2),
             qzeros = parts.take("qzeros", TW_INT32, 2), scales = parts.take_floats("scales");
  const Leaf *const g_idx = parts.siblings.find("g_idx");
  if (!g_idx && has_setting(config, "desc_act") && !has_setting(config, "static_groups") &&
      qzeros.layout.shape[0] > 1) {
    refuse("its config has desc_act, but its part 'g_idx' is missing");
  }
  const int bits = bits_of(config, qweight, qzeros, g_idx);
  const int64_t outputs = qweight.layout.shape[1], groups = qzeros.layout.shape[0],
                inputs = g_idx ? g_idx->layout.count() : qweight.layout.shape[0] * 32 / bits;
  require_shape(scales, "scales", {groups, outputs});

  Recipe recipe{.scheme = "GPTQ",
                .shape = {outputs, inputs},
                .bits = bits,
                .block = g_idx ? inputs : group_size_of(parts.siblings, inputs, groups),
                .codes = packed_along_rows(parts.rows_of(transposed(qweight)), inputs, bits),
                .scales = parts.by_block(transposed(scales), {{outputs, groups}, {1, 1}}),
                .zero = 1 << (bits - 1)};
  const auto fields = [&](uint32_t addend) {
    return packed_across_rows(parts.rows_of(transposed(qzeros)), bits, FieldOrder::Ascending,
                              addend);
  };
  const uint32_t mask = (1u << bits) - 1;
  switch (zeros_of(parts, qzeros, outputs, bits)) {
    case Zeros::Plain: recipe.zeros = fields(0); break;
    case Zeros::LessOne:
      recipe.zeros =
          changed(fields(0), groups, [mask](uint32_t field) { return (field + 1) & mask; });
      break;
    case Zeros::LessOneByWord: recipe.zeros = fields(UINT32_MAX / mask); break;
    case Zeros::Middle: break;
    case Zeros::Unknown:
      refuse("it is asymmetric, and its config doesn't settle how its zero points are stored");
  }
  if (g_idx) parts.assign_groups(recipe, "g_idx", groups);
  return recipe;
}

}  // namespace

std::optional<std::string> auto_round_packing(const Siblings &siblings) {
  if (!method_of(siblings).ends_with("auto-round")) return std::nullopt;
  const std::string packing = setting(siblings.config(), "packing_format");
  return packing.empty() ? setting(siblings.config(), "backend") : packing;
}

int64_t group_size_of(const Siblings &siblings, int64_t columns, int64_t groups) {
  const Value config = siblings.config();
  const int64_t declared = integer_setting(config, "group_size");
  const std::optional<int64_t> evident = block_size(columns, groups);
  if ((declared == 0 || has_overrides(config)) && evident &&
      (groups == 1 || std::has_single_bit(static_cast<uint64_t>(*evident)))) {
    return *evident;
  }
  // Overrides select their layers by patterns. It is enough that only one of their sizes fits.
  std::optional<int64_t> found;
  const auto consider = [&](int64_t size) {
    const auto fitted =
        size ? block_size(columns, groups, size < 0 ? columns : size) : std::nullopt;
    if (fitted && found && fitted != found)
      refuse("its groups fit both the group_size ", *found, " and ", *fitted);
    if (fitted) found = fitted;
  };
  consider(declared);
  for (const std::string_view key : kOverrides) {
    const Values entries = entries_in(lookup(config, key));
    siblings.document().inflate(std::ssize(entries));
    for (size_t i = 1; i < entries.size(); i += 2)
      consider(integer_setting(entries[i], "group_size"));
  }
  if (found) return *found;
  refuse("its ", groups, " groups of ", columns, " inputs don't fit the group_size ", declared);
}

std::optional<Joined> join_gptq(const Siblings &siblings, std::string_view suffix) {
  if (suffix != "qweight" || (method_of(siblings) != "gptq" && !auto_round_packing(siblings)))
    return std::nullopt;
  Parts parts(siblings);
  return parts.join("weight", [&] { return describe(parts); });
}

}  // namespace tw::quantized
