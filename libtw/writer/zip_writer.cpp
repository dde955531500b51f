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
    if (number >= kSeeZip64) append_number(body, number);
  }
  if (body.empty()) return field;
  append_number(field, kZip64Field);
  append_number(field, static_cast<uint16_t>(body.size()));
  return field + body;
}

// What a record's header and its directory entry share.
std::string common_fields(uint32_t crc, int64_t size, std::string_view name,
                          std::string_view extra) {
  std::string out;
  for (const uint16_t field : {kVersion, kUtf8Name, kStored, uint16_t{0}, kFirstDate})
    append_number(out, field);
  for (const uint32_t field : {crc, capped<uint32_t>(size), capped<uint32_t>(size)})
    append_number(out, field);
  for (const size_t field : {name.size(), extra.size()})
    append_number(out, static_cast<uint16_t>(field));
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
  append_number(extra, kPaddingField);
  append_number(extra, padding);
  extra.append(padding, '\0');
  output_.write(concat(kLocalHeader, common_fields(0, size, name, extra), name, extra));

  uint32_t crc = 0;
  output_.write(text, &crc);
  if (tensor) output_.write(*tensor, &crc);
  output_.patch(start + kCrcOffset, {reinterpret_cast<const char *>(&crc), sizeof crc});

  extra = zip64_field({size, size, start});
  directory_ += kDirectoryEntry;
  append_number(directory_, kVersion);
  directory_ += common_fields(crc, size, name, extra);
  directory_.append(10, '\0');  // no comment, disk or attributes
  append_number(directory_, capped<uint32_t>(start));
  directory_.append(name).append(extra);
  ++count_;
}

void ZipWriter::finish() {
  const uint64_t start = output_.position(), size = directory_.size();
  output_.write(directory_);
  std::string end;
  if (count_ >= UINT16_MAX || start + size >= kSeeZip64) {
    end += kEnd64;
    append_number(end, uint64_t{kEnd64Size - 12});
    for (const uint16_t version : {kVersion, kVersion}) append_number(end, version);
    for (const uint64_t field : {uint64_t{0}, count_, count_, size, start})
      append_number(end, field);
    end += kEnd64Locator;
    append_number(end, uint32_t{0});
    append_number(end, start + size);
    append_number(end, uint32_t{1});
  }
  end += kEnd;
  append_number(end, uint32_t{0});
  for (const uint64_t count : {count_, count_}) append_number(end, capped<uint16_t>(count));
  for (const uint64_t field : {size, start}) append_number(end, capped<uint32_t>(field));
  append_number(end, uint16_t{0});
  output_.write(end);
}

}  // namespace tw
