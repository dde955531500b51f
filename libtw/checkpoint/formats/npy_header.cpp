#include "checkpoint/formats/npy_header.h"

#include <algorithm>
#include <charconv>

#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/numpy_types.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr int kMaxRecordDepth = 64;

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  NpyHeader header() {
    NpyHeader header;
    bool has_descr = false, has_order = false, has_shape = false;
    each("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        has_descr = true;
        if (starts_with("[")) {
          header.has_numeric_fields = type_has_numbers(0);
        } else {
          header.code = string();
        }
      } else if (key == "fortran_order") {
        has_order = true;
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        has_shape = true;
        header.shape = shape();
      } else {
        fail_damaged("an array's header has the unknown key ", quote(key));
      }
    });
    if (!has_descr || !has_order || !has_shape) {
      fail_damaged("an array's header lacks its descr, its fortran_order or its shape");
    }
    return header;
  }

 private:
  // A type is a code, a list of fields, or (type, shape).
  bool type_has_numbers(int depth) {
    if (depth > kMaxRecordDepth) fail(TW_ERR_LIMIT, "the nesting of an array's fields is too deep");
    if (accept("(")) return rest_of_field(depth);
    if (!starts_with("[")) return is_numeric_code(without_byte_order(string()));
    bool found = false;
    each("[", "]", [&] {
      expect("(");
      if (starts_with("(")) {  // (title, name)
        each("(", ")", [&] { string(); });
      } else {
        string();
      }
      expect(",");
      found |= rest_of_field(depth);
    });
    return found;
  }

  // Parses the rest of a field: its type, an optional shape, and the closing parenthesis.
  bool rest_of_field(int depth) {
    const bool found = type_has_numbers(depth + 1);
    if (accept(",") && starts_with("(")) shape();
    expect(")");
    return found;
  }

  Dims shape() {
    Dims sizes;
    each("(", ")", [&] {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), size);
      if (error != std::errc()) fail_damaged("an array's shape is malformed, or too large");
      text_.remove_prefix(static_cast<size_t>(end - text_.data()));
      accept("L");  // from Python 2
      sizes.push_back(size);
    });
    return sizes;
  }

  // The text between the quotes, with its escapes as they are.
  std::string_view string() {
    accept("u");  // from Python 2
    const char mark = accept("'") ? '\'' : (expect("\""), '"');
    size_t end = 0;
    while (end < text_.size() && text_[end] != mark) end += text_[end] == '\\' ? 2 : 1;
    if (end >= text_.size()) malformed();
    const std::string_view content = text_.substr(0, end);
    text_.remove_prefix(end + 1);
    return content;
  }

  template <class Item>
  void each(std::string_view open, std::string_view close, const Item &item) {
    for (expect(open); !accept(close);) {
      item();
      if (!accept(",") && !starts_with(close)) malformed();
    }
  }

  bool starts_with(std::string_view token) {
    text_.remove_prefix(std::min(text_.size(), text_.find_first_not_of(" \t\r\n")));
    return text_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed();
  }

  [[noreturn]] static void malformed() { fail_damaged("an array's header is malformed"); }

  std::string_view text_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) { return Parser(text).header(); }

}  // namespace tw
