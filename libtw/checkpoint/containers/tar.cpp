// POSIX and GNU tar: a 512-byte header before each member.
#include <charconv>

#include "checkpoint/containers/archive.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/input/source_cursor.h"
#include "core/arithmetic.h"

namespace tw {
namespace {

constexpr int64_t kBlock = 512;

std::string_view text_field(std::string_view field) { return field.substr(0, field.find('\0')); }

int64_t number_in(std::string_view text, int base) {
  int64_t number = -1;
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (number < 0) fail_damaged("a size in its tar headers is not a number");
  return number;
}

// A size is in octal. From 8 GiB on, it is the byte 0x80 and then a big-endian binary number.
int64_t size_field(std::string_view field) {
  if (field[0] != '\x80') return number_in(field, 8);
  return static_cast<int64_t>(__builtin_bswap64(little_endian<uint64_t>(field.substr(4))) &
                              INT64_MAX);
}

// An extended header has lines of "LENGTH KEY=VALUE".
std::optional<std::string_view> extended_field(std::string_view header, std::string_view key) {
  const size_t found = header.find(concat(" ", key, "="));
  if (found == header.npos) return std::nullopt;
  header.remove_prefix(found + key.size() + 2);
  return header.substr(0, header.find('\n'));
}

}  // namespace

PlainArchive open_tar(const Source &file) {
  PlainArchive tar;
  std::string extended, long_name;  // each applies to the next member
  // A block of zeros ends a tar. A file without that block may have been truncated between
  // members.
  for (SourceCursor cursor(file, "the tar");;) {
    const std::string block(cursor.take(kBlock));
    const std::string_view header = block;
    if (header[0] == '\0') break;
    if (!is_tar(header)) fail_damaged("a header in the tar is broken");
    const auto extended_size = extended_field(extended, "size");
    const int64_t size =
        extended_size ? number_in(*extended_size, 10) : size_field(header.substr(124, 12));
    const Source content = cursor.skip(size);
    cursor.skip(round_up(size, kBlock) - size);

    const char type = header[156];
    if (type == '0' || type == '\0') {
      const std::string_view prefix =
          header[262] == '\0' ? text_field(header.substr(345, 155)) : "";
      const std::string own =
          concat(prefix, prefix.empty() ? "" : "/", text_field(header.substr(0, 100)));
      std::string_view name =
          extended_field(extended, "path")
              .value_or(long_name.empty() ? std::string_view(own) : std::string_view(long_name));
      if (name.starts_with("./")) name.remove_prefix(2);
      tar.add(name, content);
    }
    extended = type == 'x' ? content.peek(size).chars() : "";
    long_name = type == 'L' ? text_field(content.peek(size).chars()) : "";
  }
  return tar;
}

bool is_tar(std::string_view start) {
  return start.size() >= 262 && start.substr(257, 5) == "ustar";
}

}  // namespace tw
