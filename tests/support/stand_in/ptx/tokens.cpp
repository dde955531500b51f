#include "ptx/tokens.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace standin::ptx {
namespace {

bool is_in_word(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

// The position just past the next `end`, or the end of the text.
size_t past(std::string_view text, size_t from, std::string_view end) {
  const size_t found = text.find(end, from);
  return found == text.npos ? text.size() : found + end.size();
}

}  // namespace

void Tokens::advance() {
  const auto looking_at = [&](char first, char second) {
    return at_ + 1 < text_.size() && text_[at_] == first && text_[at_ + 1] == second;
  };
  while (at_ < text_.size()) {
    if (std::isspace(static_cast<unsigned char>(text_[at_]))) {
      ++at_;
    } else if (looking_at('/', '/')) {
      at_ = past(text_, at_, "\n");
    } else if (looking_at('/', '*')) {
      at_ = past(text_, at_ + 2, "*/");
    } else {
      break;
    }
  }
  const size_t start = at_;
  while (at_ < text_.size() && (is_in_word(text_[at_]) || looking_at(':', ':'))) {
    at_ += text_[at_] == ':' ? 2 : 1;
  }
  if (at_ == start && at_ < text_.size()) {
    at_ = text_[at_] == '"' ? past(text_, at_ + 1, "\"") : at_ + 1;
  }
  token_ = text_.substr(start, at_ - start);
}

std::string_view Tokens::next() {
  if (done()) reject("the text ends too soon");
  const std::string_view token = token_;
  advance();
  return token;
}

bool Tokens::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) reject("expected '", token, "' but found '", token_, "'");
}

uint64_t Tokens::integer() { return accept("-") ? -parse_integer(next()) : parse_integer(next()); }

void Tokens::skip_line() {
  at_ = past(text_, at_, "\n");
  advance();
}

void Tokens::skip_block() {
  for (int depth = 1; depth > 0; ++at_) {
    if (at_ >= text_.size()) reject("a brace is never closed");
    const char c = text_[at_];
    depth += (c == '{') - (c == '}');
    if (c == '/' && text_.substr(at_, 2) == "//") at_ = past(text_, at_, "\n") - 1;
  }
  advance();
}

uint64_t parse_integer(std::string_view word) {
  std::string_view digits = word.substr(0, word.size() - word.ends_with('U'));
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0X")) {
    base = 16;
    digits.remove_prefix(2);
  }
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) reject("'", word, "' is not an integer");
  return value;
}

}  // namespace standin::ptx
