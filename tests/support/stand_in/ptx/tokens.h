// PTX text as a stream of words and punctuation.
#pragma once

#include <cstdint>
#include <string_view>

#include "failure.h"

namespace standin::ptx {

template <class... Parts>
[[noreturn]] void reject(const Parts &...parts) {
  fail(CUDA_ERROR_INVALID_PTX, parts...);
}

// A word includes its dots, so "ld.shared::cta.f32" and "%tid.x" are one token each.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : text_(text) { advance(); }

  bool done() const { return token_.empty(); }
  std::string_view peek() const { return token_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  uint64_t integer();
  void skip_line();
  // From an opening brace to just past the one that closes it.
  void skip_block();

 private:
  void advance();

  std::string_view text_, token_;
  size_t at_ = 0;
};

uint64_t parse_integer(std::string_view word);

}  // namespace standin::ptx
