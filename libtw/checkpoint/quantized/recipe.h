// What the schemes share: checking parts and configs, and making a weight from readers of its rows.
#pragma once

#include <unordered_map>

#include "checkpoint/document/values.h"
#include "checkpoint/index/naming.h"
#include "checkpoint/quantized/scheme.h"
#include "checkpoint/quantized/unpacking.h"
#include "core/text.h"

namespace tw::quantized {

struct Memo {
  const std::shared_ptr<PartCopies> copies = std::make_shared<PartCopies>();
  // These indexes are made when a scheme first needs them.
  std::optional<std::unordered_map<std::string_view, Value>> annotations;
  std::optional<Named> scalars;
};

Memo &memo_of(const Siblings &siblings);

// How to read a weight. Its last dimension is the columns, and the others are the rows.
struct Recipe {
  const char *scheme;
  Dims shape;
  int bits;
  int64_t block;  // in columns
  Rows<uint8_t> codes;
  Rows<float> scales;
  // These mean what they do in a Coding. `zero` applies unless there are `zeros`.
  int zero = 0;
  Rows<uint8_t> zeros{};
  Rows<float> offsets{};
  std::vector<float> levels{};
  std::vector<int32_t> order{};
  bool is_transposed = false;  // whether the weight is `shape` with the last two dimensions swapped

  int64_t blocks() const { return ceil_div(shape.back(), block); }
};

// Throws the reason why a weight can't be decoded, which is a clause.
template <class... Words>
[[noreturn]] void refuse(const Words &...words) {
  fail(TW_ERR_UNSUPPORTED, words...);
}

// One weight's parts. A scheme gets each part through this class, which checks it and records it.
class Parts {
 public:
  explicit Parts(const Siblings &around) : siblings(around) {}

  // Returns the weight `name` from the recipe that `describe` returns, or why `describe` refused.
  Joined join(std::string_view name, const std::function<Recipe()> &describe);

  // Refuses a part that is missing, unreadable or empty, or that the file doesn't store in full.
  Leaf take(std::string_view suffix);
  Leaf take(std::string_view suffix, tw_dtype dtype, int ndim);
  // Likewise for a part that is not a sibling, or whose dtype must be a float of 16 bits or more.
  Leaf adopt(const Leaf *part, std::string_view name);
  Leaf take_floats(std::string_view suffix);

  // The first reader has a row for each position in all but the last dimension of `part`.
  RowReader rows_of(const Leaf &part) const;
  RowReader rows_of(const Leaf &part, int64_t rows) const;
  // `numbers` has one element for each block, in C order.
  Rows<float> by_block(const Leaf &numbers, const Grid &grid) const;

  // Reads a small part now. All such reads together are limited in proportion to the file.
  Tensor read(const Leaf &part, tw_dtype dtype) const;
  std::vector<float> read_floats(const Leaf &part) const;
  // Reads a uint8 part that holds JSON.
  Value read_json(std::string_view suffix);

  // Changes `recipe`, whose blocks are groups of consecutive columns, so that each column is in the
  // group that the part `g_idx` gives it. The recipe's scales and zeros have `groups` columns.
  void assign_groups(Recipe &recipe, std::string_view g_idx, int64_t groups);

  const Siblings &siblings;

 private:
  std::vector<std::string> suffixes_;
  int64_t stored_bytes_ = 0;
};

void require_shape(const Leaf &part, std::string_view name, const Dims &shape);
[[noreturn]] void refuse_part(const Leaf &part, std::string_view name, std::string_view expected);

bool is_float8(tw_dtype dtype);  // other than e8m0, which holds only scales
bool is_wide_float(tw_dtype dtype);

// Whether a tensor with this last name is a layer's weight, and not, say, an optimizer's state.
bool is_weight_name(std::string_view suffix);

// Returns the size of the blocks if `count` of them cover `size`. That is `declared` if it is
// positive, and otherwise the one plausible size: a divisor of `size`, or a power of two.
std::optional<int64_t> block_size(int64_t size, int64_t count, int64_t declared = 0);

// Returns a config's text in lower case, or "" if the value is not short text.
std::string setting(Value config, std::string_view key);
int64_t integer_setting(Value config, std::string_view key, int64_t fallback = 0);
// Whether a setting is present, and is not None, false or empty.
bool has_setting(Value config, std::string_view key);

inline bool has_config(const Siblings &siblings) {
  return mapping_of(siblings.config()).has_value();
}
// The config's `quant_method`, or "" if there is none.
std::string method_of(const Siblings &siblings);
// Says why the config gives no scheme for some codes.
std::string unknown_method(const Siblings &siblings);

}  // namespace tw::quantized
