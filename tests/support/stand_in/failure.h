// The stand-in's one exception. An entry point returns its code, and keeps its message for tests.
#pragma once

#include <cuda.h>

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace standin {

struct Failure {
  CUresult code;
  std::string message;
};

inline void append_part(std::string &out, std::string_view text) { out += text; }
void append_part(std::string &out, std::integral auto number) { out += std::to_string(number); }

template <class... Parts>
std::string concat(const Parts &...parts) {
  std::string out;
  (append_part(out, parts), ...);
  return out;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(CUresult code, const Parts &...parts) {
  throw Failure{code, concat(parts...)};
}

inline std::string hex(uint64_t value) {
  char text[20];
  std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(value));
  return text;
}

}  // namespace standin
