#include "checkpoint/quantized/recipe.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "checkpoint/document/json.h"
#include "checkpoint/tensors/expansion.h"

namespace tw::quantized {
namespace {

// With any of these, a layer transforms its input as it runs, so its codes alone are not its
// weight.
constexpr std::string_view kTransformSettings[] = {"transform_config", "rotation",
                                                   "rotation_config", "hadamard_config"};
constexpr std::string_view kInputTransforms[] = {"pre_quant_scale", "act_scales", "channel_scales"};

Coding coding_of(Recipe &recipe) {
  const int64_t columns = recipe.shape.back();
  return {.rows = c_order_view(nullptr, TW_FLOAT32, recipe.shape).count() / columns,
          .columns = columns,
          .bits = recipe.bits,
          .levels = std::move(recipe.levels),
          .block = std::min(recipe.block, columns),
          .zero = static_cast<uint8_t>(recipe.zeros ? 0 : recipe.zero),
          .has_zeros = recipe.zeros != nullptr,
          .has_offsets = recipe.offsets != nullptr,
          .order = std::move(recipe.order)};
}

class RecipeMatrix final : public QuantizedMatrix {
 public:
  explicit RecipeMatrix(Recipe recipe)
      : QuantizedMatrix(coding_of(recipe)), recipe_(std::move(recipe)) {}

  void read(int64_t first, const CodedRows &into) const override {
    if (into.count == 0) return;
    recipe_.codes(first, into.count, into.codes);
    recipe_.scales(first, into.count, into.scales);
    if (recipe_.zeros) recipe_.zeros(first, into.count, into.zeros);
    if (recipe_.offsets) recipe_.offsets(first, into.count, into.offsets);
  }

 private:
  const Recipe recipe_;
};

void refuse_transforms(const Siblings &siblings) {
  for (const std::string_view key : kTransformSettings) {
    if (has_setting(siblings.config(), key))
      refuse("its config has a ", key, ", and libtw doesn't undo transforms");
  }
  for (const std::string_view suffix : kInputTransforms) {
    if (siblings.find(suffix))
      refuse("its layer scales its input by ", quote(suffix), ", which libtw doesn't fold in");
  }
}

}  // namespace

Memo &memo_of(const Siblings &siblings) {
  if (!siblings.memo) siblings.memo = std::make_shared<Memo>();
  return *siblings.memo;
}

Joined Parts::join(std::string_view name, const std::function<Recipe()> &describe) {
  Joined joined{std::string(name), {}};
  try {
    Recipe recipe = describe();
    refuse_transforms(siblings);
    const Dims shape = recipe.shape;
    const char *const scheme = recipe.scheme;
    const bool is_transposed = recipe.is_transposed;
    Leaf weight = Leaf::quantized(shape, std::make_shared<RecipeMatrix>(std::move(recipe)), scheme,
                                  stored_bytes_);
    joined.weight = is_transposed ? transposed(std::move(weight)) : std::move(weight);
  } catch (const Error &error) {
    if (error.status() == TW_ERR_IO || error.status() == TW_ERR_LIMIT) throw;
    joined.problem = error.what();
  }
  joined.parts = std::move(suffixes_);
  return joined;
}

Leaf Parts::adopt(const Leaf *part, std::string_view name) {
  if (!part) refuse("its part ", quote(name), " is missing");
  if (!part->problem.empty()) refuse("its part ", quote(name), " can't be read: ", part->problem);
  if (part->layout.count() == 0) refuse("its part ", quote(name), " is empty");
  if (part->computed_from_others || implied_elements(*part) > 0)
    refuse("its part ", quote(name), " is not a plain dense tensor");
  stored_bytes_ = (Checked(stored_bytes_) + part->layout.byte_count()).or_max();
  return {part->layout, part->storage, part->offset};
}

Leaf Parts::take(std::string_view suffix) {
  const Leaf *const part = siblings.find(suffix);
  if (part) suffixes_.emplace_back(suffix);
  return adopt(part, suffix);
}

Leaf Parts::take(std::string_view suffix, tw_dtype dtype, int ndim) {
  Leaf part = take(suffix);
  if (part.layout.dtype != dtype || part.layout.ndim() != ndim)
    refuse_part(part, suffix, concat(ndim, "-dimensional ", info(dtype).name));
  return part;
}

Leaf Parts::take_floats(std::string_view suffix) {
  Leaf part = take(suffix);
  if (!is_wide_float(part.layout.dtype)) refuse_part(part, suffix, "floats of 16 bits or more");
  return part;
}

RowReader Parts::rows_of(const Leaf &part) const {
  return rows_of(part, part.layout.count() / part.layout.shape.back());
}

RowReader Parts::rows_of(const Leaf &part, int64_t rows) const {
  return {part, rows, memo_of(siblings).copies};
}

Rows<float> Parts::by_block(const Leaf &numbers, const Grid &grid) const {
  return numbers_by_block(rows_of(numbers, numbers.layout.count() / grid.counts().back()), grid);
}

// Many weights may share one large part, so the file's size alone doesn't bound these reads.
Tensor Parts::read(const Leaf &part, tw_dtype dtype) const {
  siblings.document().inflate(part.layout.byte_count());
  return part.tensor().converted(dtype);
}

std::vector<float> Parts::read_floats(const Leaf &part) const {
  const Tensor values = read(part, TW_FLOAT32);
  const auto *const first = reinterpret_cast<const float *>(values.data());
  return {first, first + part.layout.count()};
}

Value Parts::read_json(std::string_view suffix) {
  constexpr int64_t kLongest = 4096;
  const Leaf part = take(suffix, TW_UINT8, 1);
  if (part.layout.count() > kLongest) refuse_part(part, suffix, "a short text in JSON");
  const Tensor bytes = read(part, TW_UINT8);
  pickle::Heap &heap = siblings.document().heap;
  const Value text = heap.text(Kind::String, {reinterpret_cast<const char *>(bytes.data()),
                                              static_cast<size_t>(part.layout.count())});
  return decode_json(text.text(), concat("its part ", quote(suffix)), heap);
}

void Parts::assign_groups(Recipe &recipe, std::string_view g_idx, int64_t groups) {
  const int64_t columns = recipe.shape.back();
  const Leaf part = take(g_idx);
  if (info(part.layout.dtype).kind != DTypeKind::Signed) refuse_part(part, g_idx, "integers");
  require_shape(part, g_idx, {columns});
  if (columns > INT32_MAX || groups > columns) refuse("it has too many columns or groups");
  const Tensor stored = read(part, TW_INT64);
  const std::span group_of(reinterpret_cast<const int64_t *>(stored.data()),
                           static_cast<size_t>(columns));

  // A counting sort puts the columns in the order of their groups.
  std::vector<int32_t> starts(groups + 1), order(columns);
  for (const int64_t group : group_of) {
    if (group < 0 || group >= groups)
      refuse("its part ", quote(g_idx), " names the group ", group, ", but it has ", groups);
    ++starts[group + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  // Groups may differ in size, as in one rank's slice of a layer. No block may span two of them.
  int64_t block = 0;
  for (const int32_t start : starts) block = start < columns ? std::gcd(block, start) : block;
  recipe.block = block ? block : columns;
  for (int32_t column = 0; column < columns; ++column) order[starts[group_of[column]]++] = column;

  std::vector<int32_t> picks;
  for (int64_t at = 0; at < columns; at += recipe.block)
    picks.push_back(static_cast<int32_t>(group_of[order[at]]));
  Budget &budget = siblings.document().heap.budget();
  if (std::ssize(picks) != groups || std::ranges::adjacent_find(picks) != picks.end()) {
    budget.spend(2 * std::ssize(picks) * int64_t{sizeof(int32_t)});
    recipe.scales = picked(std::move(recipe.scales), groups, picks);
    if (recipe.zeros) recipe.zeros = picked(std::move(recipe.zeros), groups, picks);
  }
  if (std::ranges::is_sorted(order)) return;
  budget.spend(2 * columns * int64_t{sizeof(int32_t)});
  recipe.codes = picked(std::move(recipe.codes), columns, order);
  recipe.order = std::move(order);
}

void refuse_part(const Leaf &part, std::string_view name, std::string_view expected) {
  refuse("its part ", quote(name), " is ", part.layout, ", but should be ", expected);
}

void require_shape(const Leaf &part, std::string_view name, const Dims &shape) {
  if (part.layout.shape != shape) refuse_part(part, name, concat("of shape ", shape));
}

bool is_float8(tw_dtype dtype) {
  return info(dtype).kind == DTypeKind::Float && info(dtype).size == 1 &&
         dtype != TW_FLOAT8_E8M0FNU;
}

bool is_wide_float(tw_dtype dtype) {
  return info(dtype).kind == DTypeKind::Float && info(dtype).size > 1;
}

bool is_weight_name(std::string_view suffix) {
  return suffix.ends_with("weight") || suffix.ends_with("_proj");
}

std::optional<int64_t> block_size(int64_t size, int64_t count, int64_t declared) {
  const auto fits = [&](int64_t block) { return ceil_div(size, block) == count; };
  if (declared > 0) return fits(declared) ? std::optional(std::min(declared, size)) : std::nullopt;
  if (count == 1) return size;
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(size, count)));
  if (size % count != 0) return fits(power) ? std::optional(power) : std::nullopt;
  return power == size / count || !fits(power) ? std::optional(size / count) : std::nullopt;
}

std::string setting(Value config, std::string_view key) {
  const Value value = lookup(config, key);
  std::string text(value.is_text() && value.text_size() <= 256 ? value.text() : "");
  for (char &letter : text) letter = letter >= 'A' && letter <= 'Z' ? letter | ' ' : letter;
  return text;
}

int64_t integer_setting(Value config, std::string_view key, int64_t fallback) {
  const Value value = lookup(config, key);
  return value.is(Kind::Int) ? value.integer() : fallback;
}

bool has_setting(Value config, std::string_view key) {
  const Value value = lookup(config, key);
  if (value.is(Kind::Bool)) return value.is_true();
  if (value.is_text()) return value.text_size() > 0;
  if (value.is(Kind::Dict) || value.is(Kind::List)) return value.node().items.size > 0;
  return value.present() && !value.is(Kind::None);
}

std::string method_of(const Siblings &siblings) {
  const Value config = siblings.config();
  for (const std::string_view key : {"quant_method", "method"}) {
    if (std::string method = setting(config, key); !method.empty()) return method;
  }
  // These two left the method out in their first releases.
  if (has_setting(config, "load_in_8bit") || has_setting(config, "load_in_4bit"))
    return "bitsandbytes";
  return has_setting(config, "quant_algo") ? "modelopt" : "";
}

std::string unknown_method(const Siblings &siblings) {
  if (!has_config(siblings)) return "its quantization_config is missing";
  const std::string method = method_of(siblings);
  if (method.empty()) return "its quantization_config names no quant_method";
  return concat("libtw knows no such layout for the quant_method ", quote(method));
}

}  // namespace tw::quantized
