#include "writer/pickler.h"

#include <bit>

#include "core/text.h"
#include "writer/output.h"

namespace tw {

void Pickler::integer(int64_t value) {
  if (value >= 0 && value <= UINT8_MAX) {
    append_numbers(out_ += 'K', static_cast<uint8_t>(value));
  } else if (value >= INT32_MIN && value <= INT32_MAX) {
    append_numbers(out_ += 'J', static_cast<int32_t>(value));
  } else {
    append_numbers(out_ += "\x8a\x08", value);
  }
}

void Pickler::integer(std::string_view decimal) {
  const bool negative = decimal.starts_with('-');
  const std::string_view digits = decimal.substr(negative);
  if (digits.empty() || digits.find_first_not_of("0123456789") != digits.npos) {
    fail(TW_ERR_ARGUMENT, quote(decimal), " is not an integer in decimal");
  }
  // `bytes` holds the number in little-endian two's complement. Its last byte is always pure sign
  // extension.
  std::string bytes(1, '\0');
  for (const char digit : digits) {
    bytes += bytes.back();
    int carry = negative ? '0' - digit : digit - '0';
    for (char &byte : bytes) {
      carry += static_cast<unsigned char>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
    const char second = bytes[bytes.size() - 2];
    if (second == bytes.back() && (second == '\0' || second == '\xff')) bytes.pop_back();
    if (bytes.size() > UINT8_MAX)
      fail(TW_ERR_UNSUPPORTED,
           "a .pt for torch's safe mode can't hold an integer of over 2,000 bits");
  }
  out_.append({'\x8a', static_cast<char>(bytes.size())}).append(bytes);
}

void Pickler::real(double value) {
  append_numbers(out_ += 'G', __builtin_bswap64(std::bit_cast<uint64_t>(value)));
}

void Pickler::string(std::string_view utf8) {
  if (!is_utf8(utf8, true)) fail(TW_ERR_ARGUMENT, "the string ", quote(utf8), " is not UTF-8");
  if (utf8.size() > UINT32_MAX)
    fail(TW_ERR_UNSUPPORTED, "a .pt can't hold a string of 4 GiB; save it as a tensor");
  append_numbers(out_ += 'X', static_cast<uint32_t>(utf8.size()));
  out_ += utf8;
}

void Pickler::byte_string(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) append_utf8(text, static_cast<unsigned char>(byte));
  global("_codecs.encode");
  string(text);
  string("latin1");
  op(kTuple2);
  op(kReduce);
}

void Pickler::sizes(const Dims &dims) {
  op(kMark);
  for (const int64_t size : dims) integer(size);
  op(kTuple);
}

void Pickler::global(std::string_view name) {
  if (const auto known = globals_.find(name); known != globals_.end()) return recall(known->second);
  const size_t dot = name.rfind('.');
  out_ += concat("c", name.substr(0, dot), "\n", name.substr(dot + 1), "\n");
  globals_.emplace(name, remember());
}

uint32_t Pickler::remember() {
  append_numbers(out_ += 'r', remembered_);
  return remembered_++;
}

void Pickler::recall(uint32_t index) {
  if (index <= UINT8_MAX) return append_numbers(out_ += 'h', static_cast<uint8_t>(index));
  append_numbers(out_ += 'j', index);
}

}  // namespace tw
