// The one exception that libtw throws. The C boundary turns it into a status.
#pragma once

#include <concepts>
#include <exception>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tw.h"

namespace tw {

class Error : public std::exception {
 public:
  Error(tw_status status, std::string message, int os_error = 0)
      : status_(status), os_error_(os_error), message_(std::move(message)) {}

  tw_status status() const { return status_; }
  int os_error() const { return os_error_; }
  const char *what() const noexcept override { return message_.c_str(); }

 private:
  tw_status status_;
  int os_error_;
  std::string message_;
};

// Messages are built in many places, so inlining these would slow the build and swell the library.
void append_part(std::string &out, std::string_view text);
void append_decimal(std::string &out, int64_t number);
void append_decimal(std::string &out, uint64_t number);

template <std::integral T>
void append_part(std::string &out, T number) {
  append_decimal(out,
                 static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(number));
}

// Joins text, integers and whatever else has an append_part().
template <class... Parts>
std::string concat(const Parts &...parts) {
  std::string out;
  (append_part(out, parts), ...);
  return out;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(tw_status status, const Parts &...parts) {
  throw Error(status, concat(parts...));
}

// Returns `body()`. If `body` throws, the error's message gets the prefix "`context()`: ".
template <class Context, class Body>
decltype(auto) with_context(Context &&context, Body &&body) {
  try {
    return body();
  } catch (const Error &error) {
    const std::string prefix(context());
    if (prefix.empty()) throw;
    throw Error(error.status(), concat(prefix, ": ", error.what()), error.os_error());
  } catch (const std::bad_alloc &) {
    const std::string prefix(context());
    if (prefix.empty()) throw;
    fail(TW_ERR_MEMORY, prefix, ": out of memory");
  }
}

}  // namespace tw
