#include "checkpoint/tensors/numpy_types.h"

#include <charconv>

#include "checkpoint/document/values.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/dtype_codes.h"
#include "core/text.h"

namespace tw {
namespace {

// Positions in the state of a dtype, which starts with a version.
enum Field : size_t { kByteOrder = 1, kSubarray, kNames, kFields, kItemSize, kAlignment, kFlags };

constexpr int64_t kHasObjectFlag = 1;

Value field_of(Value dtype, Field field) { return item_of(state_of(dtype), field); }

// Fields may share their dtypes, so their number can grow exponentially. Once `visits` is used up,
// this returns true.
bool holds_numbers(Value dtype, int &visits) {
  if (--visits < 0 || array_type(dtype).is_numeric()) return true;
  if (const Value element = item_of(field_of(dtype, kSubarray), 0); element.present())
    return holds_numbers(element, visits);
  const Values fields = entries_in(field_of(dtype, kFields));
  for (size_t i = 1; i < fields.size(); i += 2) {
    if (holds_numbers(item_of(fields[i], 0), visits)) return true;
  }
  return false;
}

}  // namespace

std::string_view without_byte_order(std::string_view code) {
  return code.substr(code.find_first_of("<>|=") == 0);
}

bool is_numeric_code(std::string_view code) {
  return !code.empty() && std::string_view("biufc").find(code[0]) != code.npos;
}

std::optional<std::string> numpy_text(std::string_view utf32, bool big_endian) {
  std::string text;
  for (; utf32.size() >= 4; utf32.remove_prefix(4)) {
    const auto stored = little_endian<uint32_t>(utf32);
    const char32_t code = big_endian ? __builtin_bswap32(stored) : stored;
    if (code > 0x10FFFF) return std::nullopt;
    append_utf8(text, code);
  }
  return text.erase(text.find_last_not_of('\0') + 1);
}

ArrayType array_type(Value dtype) {
  dtype = meaning(dtype);
  if (!dtype.is(Kind::Object)) return {};
  const Value code = item_of(dtype.object().args, 0);
  ArrayType type;
  if (code.is_text()) {
    type = {code.text(), dtype_of_numpy_code(code.text())};
    // The item size is the number in the code, unless the state gives one below.
    if (!type.code.empty())
      std::from_chars(type.code.data() + 1, type.code.data() + type.code.size(), type.item_size);
  } else if (code.is(Kind::Global) && code.global().module == "ml_dtypes") {
    type = {"f", dtype_named(code.global().name)};
  }
  if (const Value size = field_of(dtype, kItemSize); size.is(Kind::Int) && size.integer() >= 0)
    type.item_size = size.integer();
  const Value flags = field_of(dtype, kFlags);
  type.holds_objects = type.code.starts_with('O') ||
                       (flags.is(Kind::Int) && flags.integer() & kHasObjectFlag) ||
                       callable_of(dtype).name == "_convert_to_stringdtype_kwargs";
  type.byte_swapped = field_of(dtype, kByteOrder).is_text(">");
  return type;
}

bool has_numeric_fields(Value dtype) {
  int visits = 256;
  dtype = meaning(dtype);
  return field_of(dtype, kFields).is(Kind::Dict) && holds_numbers(dtype, visits);
}

}  // namespace tw
