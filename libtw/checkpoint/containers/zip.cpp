// The zip container: stored and deflated records, and zip64.
#include "checkpoint/containers/archive.h"
#include "checkpoint/containers/zip_format.h"
#include "checkpoint/containers/zip_record.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/input/source_cursor.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tw {
namespace {

using namespace zip;

constexpr size_t kMaxComment = 0xFFFF;

struct Directory {
  uint64_t count, size, offset;
  uint64_t unclaimed = 0;  // bytes between the directory and its end record, or after that record
};

bool has_mark(const Source &file, uint64_t at, std::string_view mark) {
  return file.from(static_cast<int64_t>(at)).peek(std::ssize(mark)).chars() == mark;
}

// Returns the central directory that a candidate end record points to, or nothing if the candidate
// is only data that looks like an end record. The candidate starts `back` bytes before the end of
// `tail`, which holds the last bytes of the file.
std::optional<Directory> directory_from(const Source &file, std::string_view tail, size_t back) {
  const uint64_t at = file.size() - back;
  const std::string_view before = tail.substr(0, tail.size() - back);
  Cursor end(tail.substr(before.size() + 10), "the zip's end record");
  Directory directory{end.read<uint16_t>(), end.read<uint32_t>(), end.read<uint32_t>()};
  const size_t comment_size = end.read<uint16_t>();
  end.take(std::min(comment_size, end.rest().size()));
  uint64_t records_start = at, gap = 0;
  if (at >= kLocatorSize &&
      before.substr(before.size() - kLocatorSize).starts_with(kEnd64Locator)) {
    const auto start = little_endian<uint64_t>(before.substr(before.size() - 12));
    if (start > at || at - start < kEnd64Size + kLocatorSize) return std::nullopt;
    const Bytes record = file.from(static_cast<int64_t>(start)).peek(kEnd64Size);
    if (!record.chars().starts_with(kEnd64)) return std::nullopt;
    records_start = start;
    gap = at - start - kEnd64Size - kLocatorSize;
    Cursor end64(record.chars().substr(32), "the zip64 end record");
    directory = {end64.read<uint64_t>(), end64.read<uint64_t>(), end64.read<uint64_t>()};
  }
  const bool fits =
      directory.offset <= records_start && directory.size <= records_start - directory.offset;
  if (!fits || (directory.size > 0 && !has_mark(file, directory.offset, kDirectoryEntry)))
    return std::nullopt;
  if (directory.size == 0 && has_mark(file, 0, kLocalHeader)) return std::nullopt;
  directory.unclaimed = records_start - directory.offset - directory.size + gap + end.rest().size();
  return directory;
}

// Few zips end in a comment, so the first read covers only the end record and the zip64 locator.
std::optional<Directory> find_directory(const Source &file) {
  const auto size = static_cast<size_t>(file.size());
  size_t back = kEndSize;
  for (const size_t reach : {kEndSize, kEndSize + kMaxComment}) {
    const auto count = static_cast<int64_t>(std::min(size, reach + kLocatorSize));
    const Bytes tail = file.from(file.size() - count).peek(count);
    for (; back <= std::min(size, reach); ++back) {
      if (!tail.chars().substr(tail.size - back).starts_with(kEnd)) continue;
      if (const auto directory = directory_from(file, tail.chars(), back)) return directory;
    }
  }
  return std::nullopt;
}

// Values that don't fit in 32 bits are in the zip64 extra field, in the order of `fields`.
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

// Reads the fields that a local header and a directory entry share, starting at the flags.
ZipEntry read_entry(Cursor &header) {
  ZipEntry record{};
  record.flags = header.read<uint16_t>();
  record.method = header.read<uint16_t>();
  header.take(4);  // time
  record.crc = header.read<uint32_t>();
  record.stored_size = header.read<uint32_t>();
  record.size = header.read<uint32_t>();
  return record;
}

// A streaming writer puts the sizes after the data, in a data descriptor with 32-bit or 64-bit
// fields. A real descriptor is recognized by its stored size, which equals its distance from the
// start of the data.
bool find_descriptor(const Source &data, ZipEntry &record) {
  constexpr int64_t kSize = 16, kWideSize = 24;
  SourceCursor cursor(data, "a zip descriptor");
  for (; cursor.seek(kDescriptor) && data.size() - cursor.position() >= kSize; cursor.skip(1)) {
    const Bytes bytes = cursor.rest().peek(kWideSize);
    Cursor descriptor(bytes.chars().substr(4), "a zip descriptor");
    record.crc = descriptor.read<uint32_t>();
    if (descriptor.read<uint32_t>() != static_cast<uint32_t>(cursor.position())) continue;
    record.stored_size = cursor.position();
    record.size = descriptor.read<uint32_t>();
    // With 64-bit fields, that word was the upper half of the stored size, and no header follows
    // it.
    const std::string_view next = descriptor.rest();
    if (record.size == record.stored_size >> 32 && next.size() == sizeof(int64_t) &&
        !next.starts_with(kLocalHeader) && !next.starts_with(kDirectoryEntry)) {
      record.size = descriptor.read<int64_t>();
    }
    if (record.method == kStored) record.size = record.stored_size;
    return true;
  }
  return false;
}

// Opening reads only the central directory, since each record's local header would take another
// read.
class Zip : public Archive, public std::enable_shared_from_this<Zip> {
 public:
  Zip(const Source &file, Document &document) : records_area_(file) {
    if (const std::optional<Directory> directory = find_directory(file)) {
      read_directory(file, *directory);
      if (first_record_ > 0 && has_mark(file, 0, kLocalHeader)) {
        document.report_loss(concat("only the last save in the file was read, and the ",
                                    first_record_, " bytes before it were ignored"));
      }
      if (directory->unclaimed > 0) {
        SourceCursor after(file.from(static_cast<int64_t>(directory->offset + directory->size)),
                           "");
        if (after.seek(kLocalHeader)) {
          tail_ = after.rest();
          // The charge bounds the time spent searching for directories when many zips are
          // concatenated.
          document.inflate(kMaxComment);
        } else {
          document.warn(concat(directory->unclaimed, " bytes after the zip were ignored"));
        }
      }
    } else if (document.salvage) {
      scan_headers();
    } else if (file.size() >= int64_t{kEndSize} && has_mark(file, file.size() - kEndSize, kEnd)) {
      fail_damaged(
          "the zip's directory is not where its end record says, as when several saves go to one "
          "file");
    } else {
      fail(
          TW_ERR_FORMAT,
          "the file is truncated: it starts as a zip, but the directory that ends one is missing; ",
          "copy or download it again, or recover its whole tensors with `tw convert --salvage`");
    }
    records_ = std::vector<ZipRecord>(count());
    int64_t room = records_area_.size();
    for (size_t index = 0; index < count(); ++index) {
      const ZipEntry &entry = entries_[index];
      if ((room -= entry.stored_size) < 0) fail_damaged("the zip's records overlap");
      if (entry.method != kStored) document.inflate_later(entry.size);
      records_[index].describe(records_area_, name(index), entry);
    }
  }

  int64_t size(size_t index) const override { return entries_[index].size; }

  Source open(size_t index) const override {
    return {std::shared_ptr<const Medium>(shared_from_this(), &records_[index]), size(index)};
  }

  size_t verify_all() const {
    for (const ZipRecord &record : records_) record.verify_again();
    return std::ranges::count_if(entries_, [](const ZipEntry &entry) { return entry.crc != 0; });
  }

 private:
  void read_directory(const Source &file, const Directory &directory) {
    records_area_ = file.slice(0, static_cast<int64_t>(directory.offset));
    const size_t expected = std::min(directory.count, directory.size / kEntrySize);
    names_.reserve(expected);
    entries_.reserve(expected);
    // The directory's size ends the loop, since writers without zip64 let the entry count wrap
    // around.
    const Source area = file.slice(records_area_.size(), static_cast<int64_t>(directory.size));
    for (SourceCursor entries(area, "the zip's directory"); entries.position() < area.size();) {
      Cursor entry(entries.take(kEntrySize), "the zip's directory");
      if (entry.take(4) != kDirectoryEntry)
        fail_damaged("the zip's directory holds a broken entry");
      entry.take(4);  // versions
      ZipEntry record = read_entry(entry);
      const size_t name_size = entry.read<uint16_t>(), extra_size = entry.read<uint16_t>(),
                   comment_size = entry.read<uint16_t>();
      entry.take(8);  // disk and attributes
      record.header_offset = entry.read<uint32_t>();
      const std::string_view fields = entries.take(name_size + extra_size + comment_size),
                             name = fields.substr(0, name_size);
      read_zip64_fields(fields.substr(name_size, extra_size),
                        {&record.size, &record.stored_size, &record.header_offset});
      add(name, record);
    }
  }

  // Recovers the complete records by scanning the local headers from the start of the file.
  void scan_headers() {
    SourceCursor cursor(records_area_, "a zip record's header");
    while (cursor.seek(kLocalHeader) && cursor.rest().size() >= int64_t{kLocalHeaderSize}) {
      const int64_t start = cursor.position();
      Cursor header(cursor.take(kLocalHeaderSize).substr(6), "a zip record's header");
      ZipEntry record = read_entry(header);
      record.header_offset = start;
      const size_t name_size = header.read<uint16_t>(), extra_size = header.read<uint16_t>();
      if (static_cast<size_t>(cursor.rest().size()) < name_size + extra_size) return;
      const std::string name(cursor.take(name_size));
      read_zip64_fields(cursor.take(extra_size), {&record.size, &record.stored_size});
      if ((record.flags & kHasDescriptor) && !find_descriptor(cursor.rest(), record)) return;
      if (record.stored_size > cursor.rest().size()) return;
      add(name, record);
      cursor.skip(record.stored_size);
    }
  }

  void add(std::string_view name, const ZipEntry &record) {
    if (record.size < 0 || record.stored_size < 0 || record.header_offset < 0 ||
        !(Checked(record.header_offset) + kLocalHeaderSize + record.stored_size)
             .at_most(records_area_.size()) ||
        (record.method == kStored && record.size > record.stored_size)) {
      fail_damaged("the zip record ", quote(name), " lies outside the bounds of the file");
    }
    first_record_ = std::min(first_record_, record.header_offset);
    // A tool that updates a zip may append the new record and leave the old one.
    const auto [index, added] = names_.insert(name);
    (added ? entries_.emplace_back() : entries_[index]) = record;
  }

  Source records_area_;
  int64_t first_record_ = INT64_MAX;
  std::vector<ZipEntry> entries_;
  std::vector<ZipRecord> records_;
};

}  // namespace

bool is_zip(std::string_view start) {
  return start.starts_with(kLocalHeader) || start.starts_with(kEnd);
}

std::shared_ptr<Archive> open_zip(const Source &file, Document &document) {
  const auto zip = std::make_shared<Zip>(file, document);
  document.verifiers.push_back([zip] { return zip->verify_all(); });
  return zip;
}

}  // namespace tw
