#include "writer/zip_writer.h"

#include <algorithm>

#include "checkpoint/containers/zip_format.h"
#include "core/text.h"

namespace tw {
namespace {

using namespace zip;

constexpr int64_t kAlignment = 64, kCrcOffset = 14;
constexpr uint16_t kVersion = 45;           // the first with zip64
constexpr uint16_t kFirstDate = 0x21;       // 1 January 1980
constexpr uint16_t kPaddingField = 0x4246;  // "FB", as torch pads

template <class T>
T capped(uint64_t number) {
  return static_cast<T>(std::min<uint64_t>(number, static_cast<T>(-1)));
}

// The extra field that holds whichever of `numbers` don't fit in 32 bits.
std::string zip64_field(std::initializer_list<int64_t> numbers) {
  std::string body, field;
  for (const int64_t number : numbers) {
    if (number >= kSeeZip64) append_numbers(body, number);
  }
  if (body.empty()) return field;
  append_numbers(field, kZip64Field, static_cast<uint16_t>(body.size()));
  return field + body;
}

// What a record's header and its directory entry share.
std::string common_fields(uint32_t crc, int64_t size, std::string_view name,
                          std::string_view extra) {
  std::string out;
  append_numbers(out, kVersion, kUtf8Name, kStored, uint16_t{0}, kFirstDate, crc,
                 capped<uint32_t>(size), capped<uint32_t>(size), static_cast<uint16_t>(name.size()),
                 static_cast<uint16_t>(extra.size()));
  return out;
}

}  // namespace

void ZipWriter::add(std::string_view name, std::string_view text, const Outgoing *tensor) {
  if (name.size() > UINT16_MAX || name.find('\0') != name.npos) {
    fail(TW_ERR_UNSUPPORTED, "a zip can't hold the name ", quote(name),
         ", which is too long or has a NUL");
  }
  const int64_t start = output_.position(), size = std::ssize(text) + (tensor ? tensor->size() : 0);
  std::string extra = zip64_field({size, size});
  const auto unpadded =
      static_cast<int64_t>(start + kLocalHeaderSize + name.size() + extra.size() + 4);
  const auto padding = static_cast<uint16_t>(round_up(unpadded, kAlignment) - unpadded);
  append_numbers(extra, kPaddingField, padding);
  extra.append(padding, '\0');
  output_.write(concat(kLocalHeader, common_fields(0, size, name, extra), name, extra));

  uint32_t crc = 0;
  output_.write(text, &crc);
  if (tensor) output_.write(*tensor, &crc);
  output_.patch(start + kCrcOffset, {reinterpret_cast<const char *>(&crc), sizeof crc});

  extra = zip64_field({size, size, start});
  directory_ += kDirectoryEntry;
  append_numbers(directory_, kVersion);
  directory_ += common_fields(crc, size, name, extra);
  directory_.append(10, '\0');  // no comment, disk or attributes
  append_numbers(directory_, capped<uint32_t>(start));
  directory_.append(name).append(extra);
  ++count_;
}

void ZipWriter::finish() {
  const uint64_t start = output_.position(), size = directory_.size();
  output_.write(directory_);
  std::string end;
  if (count_ >= UINT16_MAX || start + size >= kSeeZip64) {
    end += kEnd64;
    append_numbers(end, uint64_t{kEnd64Size - 12}, kVersion, kVersion, uint64_t{0}, count_, count_,
                   size, start);
    end += kEnd64Locator;
    append_numbers(end, uint32_t{0}, start + size, uint32_t{1});
  }
  end += kEnd;
  append_numbers(end, uint32_t{0}, capped<uint16_t>(count_), capped<uint16_t>(count_),
                 capped<uint32_t>(size), capped<uint32_t>(start), uint16_t{0});
  output_.write(end);
}

}  // namespace tw
