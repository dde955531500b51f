#include "core/text.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "core/error.h"

namespace tw {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }
bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

std::string escaped(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text.front());
    const char32_t code = take_char(text);
    if (is_printable(code)) {
      append_utf8(out, code);
    } else {
      append_escape(out, code == kInvalidChar ? first : code);
    }
  }
  return out;
}

}  // namespace

char32_t take_char(std::string_view &text) {
  const auto first = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (first < 0x80) return first;
  const size_t more = first >= 0xF0 ? 3 : first >= 0xE0 ? 2 : 1;
  if (first < 0xC2 || first > 0xF4 || text.size() < more) return kInvalidChar;
  char32_t code = first & (0x3F >> more);
  for (const char byte : text.substr(0, more)) {
    if (!is_continuation(byte)) return kInvalidChar;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 4> kSmallest = {0, 0x80, 0x800, 0x10000};
  if (code < kSmallest[more] || code > 0x10FFFF) return kInvalidChar;
  text.remove_prefix(more);
  return code;
}

bool is_utf8(std::string_view text, bool allow_surrogates) {
  char all_bits = 0;
  for (const char byte : text) all_bits |= byte;
  if (!(all_bits & 0x80)) return true;
  while (!text.empty()) {
    const char32_t code = take_char(text);
    if (code == kInvalidChar || (is_surrogate(code) && !allow_surrogates)) return false;
  }
  return true;
}

void append_utf8(std::string &out, char32_t code) {
  if (code < 0x80) return out.push_back(static_cast<char>(code));
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out.push_back(static_cast<char>(0xFF80 >> more | code >> (6 * more)));
  for (int i = more - 1; i >= 0; --i) {
    out.push_back(static_cast<char>(0x80 | (code >> (6 * i) & 0x3F)));
  }
}

std::string utf8_or_latin1(std::string_view bytes) {
  if (is_utf8(bytes)) return std::string(bytes);
  std::string out;
  for (const char byte : bytes) append_utf8(out, static_cast<unsigned char>(byte));
  return out;
}

bool is_printable(char32_t code) {
  // Controls, format characters, separators, surrogates and private use.
  constexpr std::pair<char32_t, char32_t> kHidden[] = {
      {0, 0x1F},        {0x7F, 0xA0},     {0xAD, 0xAD},       {0x61C, 0x61C},
      {0x1680, 0x1680}, {0x180E, 0x180E}, {0x2000, 0x200F},   {0x2028, 0x202F},
      {0x205F, 0x206F}, {0x3000, 0x3000}, {0xD800, 0xF8FF},   {0xFEFF, 0xFEFF},
      {0xFFF0, 0xFFFB}, {0xFFFE, 0xFFFF}, {0xE0000, 0xE00FF}, {0xE01F0, kInvalidChar}};
  return std::ranges::none_of(
      kHidden, [code](const auto &range) { return code >= range.first && code <= range.second; });
}

void append_escape(std::string &out, char32_t code) {
  if (code == '\n' || code == '\r' || code == '\t') {
    out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    return;
  }
  char text[16];
  const char *format = code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x";
  std::snprintf(text, sizeof text, format, static_cast<unsigned>(code));
  out += text;
}

std::string printable(std::string_view text, size_t max_bytes) {
  // Only the two ends of a long text are kept, so only they are escaped.
  std::string out =
      text.size() <= 2 * max_bytes
          ? escaped(text)
          : escaped(text.substr(0, max_bytes)) + escaped(text.substr(text.size() - max_bytes));
  if (out.size() <= max_bytes) return out;
  size_t head = max_bytes / 2 - 3;
  size_t tail = out.size() - max_bytes / 2;
  while (is_continuation(out[head])) --head;
  while (is_continuation(out[tail])) ++tail;
  return out.replace(head, tail - head, "...");
}

std::string file_label(std::string_view path) { return path.empty() ? "''" : printable(path, 400); }

std::string quote(std::string_view name) { return concat("'", printable(name, 200), "'"); }

}  // namespace tw
