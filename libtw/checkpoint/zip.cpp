#include "checkpoint/zip.h"

#include "checkpoint/compression.h"
#include "checkpoint/cursor.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4", kDirectoryEntry = "PK\1\2", kEnd = "PK\5\6",
                           kEnd64 = "PK\6\6", kEnd64Locator = "PK\6\7";
constexpr size_t kLocalHeaderSize = 30, kEntrySize = 46, kEndSize = 22, kEnd64Size = 56,
                 kLocatorSize = 20, kMaxComment = 0xFFFF;
constexpr uint16_t kStored = 0, kDeflated = 8, kZip64Field = 1;
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

struct Directory {
  uint64_t count, size, offset;
};

// The directory that an end record at `at` points to, unless that is only a likeness in some data.
std::optional<Directory> directory_from(std::string_view file, size_t at) {
  Cursor end(file.substr(at + 10), "the zip's end record");
  Directory directory{end.read<uint16_t>(), end.read<uint32_t>(), end.read<uint32_t>()};
  if (at >= kLocatorSize && file.substr(at - kLocatorSize).starts_with(kEnd64Locator)) {
    const auto start = Cursor(file.substr(at - 12), "the zip64 locator").read<uint64_t>();
    if (start > at || at - start < kEnd64Size || !file.substr(start).starts_with(kEnd64)) {
      return std::nullopt;
    }
    Cursor end64(file.substr(start + 32), "the zip64 end record");
    directory = {end64.read<uint64_t>(), end64.read<uint64_t>(), end64.read<uint64_t>()};
  }
  const bool fits = directory.offset <= at && directory.size <= at - directory.offset;
  if (!fits ||
      (directory.size > 0 && !file.substr(directory.offset).starts_with(kDirectoryEntry))) {
    return std::nullopt;
  }
  return directory;
}

Directory find_directory(std::string_view file) {
  bool saw_end = false;
  for (size_t back = kEndSize; back <= std::min(file.size(), kEndSize + kMaxComment); ++back) {
    if (!file.substr(file.size() - back).starts_with(kEnd)) continue;
    if (const auto directory = directory_from(file, file.size() - back)) return *directory;
    saw_end = saw_end || back == kEndSize;
  }
  if (saw_end) fail_damaged("the zip's directory is not where its end record says");
  fail_truncated("it starts as a zip, but the directory that ends one is missing");
}

// Sizes that didn't fit in 32 bits are in an extra field, in this order.
void read_zip64_fields(std::string_view extra, std::initializer_list<int64_t *> fields) {
  for (Cursor cursor(extra, "a zip64 field"); cursor.rest().size() >= 4;) {
    const auto id = cursor.read<uint16_t>();
    const size_t size = cursor.read<uint16_t>();
    Cursor body(cursor.take(std::min(size, cursor.rest().size())), "a zip64 field");
    if (id != kZip64Field) continue;
    for (int64_t *field : fields) {
      if (*field == kSeeZip64) *field = body.read<int64_t>();
    }
    return;
  }
}

}  // namespace

Zip::Zip(Bytes file) : file_(std::move(file)) {
  const Directory directory = find_directory(file_.chars());
  records_end_ = static_cast<int64_t>(directory.offset);
  const size_t expected = std::min(directory.count, directory.size / kEntrySize);
  names_.reserve(expected);
  records_.reserve(expected);
  // The size decides, since writers without zip64 let the count wrap around.
  Cursor entries(file_.chars().substr(directory.offset, directory.size), "the zip's directory");
  while (!entries.rest().empty()) add_record(entries);
}

void Zip::add_record(Cursor &directory) {
  Cursor entry(directory.take(kEntrySize), "the zip's directory");
  if (entry.take(4) != kDirectoryEntry) fail_damaged("the zip's directory holds a broken entry");
  Record record;
  entry.take(4);  // versions
  record.encrypted = entry.read<uint16_t>() & 1;
  record.method = entry.read<uint16_t>();
  entry.take(4);  // time
  record.crc = entry.read<uint32_t>();
  record.stored_size = entry.read<uint32_t>();
  record.size = entry.read<uint32_t>();
  const std::string_view name = directory.take(entry.read<uint16_t>());
  const std::string_view extra = directory.take(entry.read<uint16_t>());
  directory.take(entry.read<uint16_t>());  // comment
  entry.take(8);                           // disk and attributes
  record.header_offset = entry.read<uint32_t>();
  read_zip64_fields(extra, {&record.size, &record.stored_size, &record.header_offset});

  if (record.size < 0 || record.stored_size < 0 || record.header_offset < 0 ||
      !(Checked(record.header_offset) + kLocalHeaderSize + record.stored_size)
           .at_most(records_end_)) {
    fail_damaged("the zip record ", quote(name), " lies outside the bounds of the file");
  }
  // A tool that updates a zip may append the new record and leave the old one.
  const auto [index, added] = names_.insert(name);
  (added ? records_.emplace_back() : records_[index]) = record;
}

Bytes Zip::stored_bytes(size_t index) const {
  const Record &record = records_[index];
  const Bytes rest = file_.slice(record.header_offset, records_end_ - record.header_offset);
  Cursor header(rest.chars(), "a zip record's header");
  const bool signed_right = header.take(4) == kLocalHeader;
  header.take(22);  // the directory has the sizes, even where this header lacks them
  const size_t name_size = header.read<uint16_t>(), extra_size = header.read<uint16_t>();
  const auto start = static_cast<int64_t>(kLocalHeaderSize + name_size + extra_size);
  if (!signed_right || start + record.stored_size > rest.size ||
      header.take(name_size) != name(index)) {
    fail_damaged("the header of the zip record ", quote(name(index)), " is broken");
  }
  return rest.slice(start, record.stored_size);
}

Bytes Zip::read(size_t index) const {
  const Record &record = records_[index];
  if (record.encrypted || (record.method != kStored && record.method != kDeflated)) {
    fail(TW_ERR_UNSUPPORTED, "the zip record ", quote(name(index)), " is ",
         record.encrypted ? "encrypted" : concat("compressed by method ", record.method),
         "; unzip the file, and zip it again with deflate or no compression");
  }
  const Bytes stored = stored_bytes(index);
  if (record.method == kStored) {
    if (stored.size == record.size) return stored;
  } else if (const std::optional<Bytes> content = inflate_exactly(stored.chars(), record.size)) {
    check_crc(index, *content);
    return *content;
  }
  fail_damaged("the zip record ", quote(name(index)), " doesn't hold the ", record.size,
               " bytes that the directory gives it");
}

void Zip::verify(size_t index, const Bytes &content) const {
  if (records_[index].method == kStored) check_crc(index, content);
}

void Zip::check_crc(size_t index, const Bytes &content) const {
  // torch writes zeros when checksums are switched off.
  if (records_[index].crc != 0 && records_[index].crc != crc32_of(content.chars())) {
    fail_damaged("the zip record ", quote(name(index)), " fails its CRC checksum");
  }
}

}  // namespace tw
