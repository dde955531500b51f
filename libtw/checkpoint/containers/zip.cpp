// The zip container: stored and deflated records, and zip64.
#include "checkpoint/containers/archive.h"
#include "checkpoint/containers/compression.h"
#include "checkpoint/containers/zip_format.h"
#include "checkpoint/cursor.h"
#include "core/arithmetic.h"
#include "core/crc32.h"
#include "core/text.h"

namespace tw {
namespace {

using namespace zip;

constexpr size_t kMaxComment = 0xFFFF;

struct Directory {
  uint64_t count, size, offset;
  uint64_t unclaimed = 0;  // bytes between it and its end record, and after that
};

// The directory that an end record at `at` points to, unless that is only a likeness in some data.
std::optional<Directory> directory_from(std::string_view file, size_t at) {
  Cursor end(file.substr(at + 10), "the zip's end record");
  Directory directory{end.read<uint16_t>(), end.read<uint32_t>(), end.read<uint32_t>()};
  const size_t comment_size = end.read<uint16_t>();
  end.take(std::min(comment_size, end.rest().size()));
  uint64_t records_start = at, gap = 0;
  if (at >= kLocatorSize && file.substr(at - kLocatorSize).starts_with(kEnd64Locator)) {
    const auto start = Cursor(file.substr(at - 12), "the zip64 locator").read<uint64_t>();
    if (start > at || at - start < kEnd64Size + kLocatorSize ||
        !file.substr(start).starts_with(kEnd64)) {
      return std::nullopt;
    }
    records_start = start;
    gap = at - start - kEnd64Size - kLocatorSize;
    Cursor end64(file.substr(start + 32), "the zip64 end record");
    directory = {end64.read<uint64_t>(), end64.read<uint64_t>(), end64.read<uint64_t>()};
  }
  const bool fits =
      directory.offset <= records_start && directory.size <= records_start - directory.offset;
  if (!fits ||
      (directory.size > 0 && !file.substr(directory.offset).starts_with(kDirectoryEntry))) {
    return std::nullopt;
  }
  directory.unclaimed = records_start - directory.offset - directory.size + gap + end.rest().size();
  return directory;
}

std::optional<Directory> find_directory(std::string_view file) {
  for (size_t back = kEndSize; back <= std::min(file.size(), kEndSize + kMaxComment); ++back) {
    if (!file.substr(file.size() - back).starts_with(kEnd)) continue;
    if (const auto directory = directory_from(file, file.size() - back)) return directory;
  }
  return std::nullopt;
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

struct Record {
  int64_t header_offset, stored_size, size;
  uint32_t crc;
  uint16_t flags, method;
};

// The fields that a record's own header and its directory entry share, from the flags on.
Record read_record(Cursor &header) {
  Record record{};
  record.flags = header.read<uint16_t>();
  record.method = header.read<uint16_t>();
  header.take(4);  // time
  record.crc = header.read<uint32_t>();
  record.stored_size = header.read<uint32_t>();
  record.size = header.read<uint32_t>();
  return record;
}

// A writer that streams gives the sizes after the data, in a descriptor of 32-bit or 64-bit fields.
// It is told from a likeness in the data by stating its own distance.
bool find_descriptor(std::string_view data, Record &record) {
  for (size_t at = 0; (at = data.find(kDescriptor, at)) != data.npos && data.size() - at >= 16;
       ++at) {
    Cursor descriptor(data.substr(at + 4), "a zip descriptor");
    record.crc = descriptor.read<uint32_t>();
    if (descriptor.read<uint32_t>() != static_cast<uint32_t>(at)) continue;
    record.stored_size = static_cast<int64_t>(at);
    record.size = record.method == kStored ? record.stored_size : descriptor.read<uint32_t>();
    return true;
  }
  return false;
}

// Opening reads only the central directory. Touching each record's own header as well would fault
// in a page for every tensor.
class Zip : public Archive, public std::enable_shared_from_this<Zip> {
 public:
  Zip(Bytes file, Document &document) : file_(std::move(file)), records_end_(file_.size) {
    const std::string_view bytes = file_.chars();
    if (const std::optional<Directory> directory = find_directory(bytes)) {
      read_directory(*directory);
      if (directory->unclaimed > 0) {
        document.warn(concat(directory->unclaimed,
                             " bytes after the zip were ignored: of several saves in one file, "
                             "only the first is read"));
      }
    } else if (document.salvage) {
      scan_headers();
    } else if (bytes.size() >= kEndSize &&
               bytes.substr(bytes.size() - kEndSize).starts_with(kEnd)) {
      fail_damaged(
          "the zip's directory is not where its end record says, as when several saves go to one "
          "file");
    } else {
      fail(
          TW_ERR_FORMAT,
          "the file is truncated: it starts as a zip, but the directory that ends one is missing; ",
          "copy or download it again, or recover its whole tensors with `tw convert --salvage`");
    }
    int64_t room = records_end_;
    for (const Record &record : records_) {
      if ((room -= record.stored_size) < 0) fail_damaged("the zip's records overlap");
      if (record.method != kStored) document.inflate(record.size);
    }
  }

  int64_t size(size_t index) const override { return records_[index].size; }

  std::shared_ptr<Storage> open(size_t index) const override {
    // The loader keeps the zip alive for both.
    return std::make_shared<Storage>(
        [self = shared_from_this(), index] { return self->content(index, self->size(index)); },
        [this, index](std::string_view bytes) { verify(index, bytes); });
  }

  Bytes start_of(size_t index, int64_t count) const override {
    return content(index, std::min(count, size(index)));
  }

  size_t verify_all() const {
    size_t checked = 0;
    for (size_t index = 0; index < count(); ++index) {
      const Bytes bytes = content(index, size(index));
      verify(index, {reinterpret_cast<const char *>(bytes.original ? bytes.original : bytes.data),
                     static_cast<size_t>(bytes.size)});
      checked += records_[index].crc != 0;
    }
    return checked;
  }

 private:
  void read_directory(const Directory &directory) {
    records_end_ = static_cast<int64_t>(directory.offset);
    const size_t expected = std::min(directory.count, directory.size / kEntrySize);
    names_.reserve(expected);
    records_.reserve(expected);
    // The size decides, since writers without zip64 let the count wrap around.
    Cursor entries(file_.chars().substr(directory.offset, directory.size), "the zip's directory");
    while (!entries.rest().empty()) {
      Cursor entry(entries.take(kEntrySize), "the zip's directory");
      if (entry.take(4) != kDirectoryEntry)
        fail_damaged("the zip's directory holds a broken entry");
      entry.take(4);  // versions
      Record record = read_record(entry);
      const std::string_view name = entries.take(entry.read<uint16_t>());
      const std::string_view extra = entries.take(entry.read<uint16_t>());
      entries.take(entry.read<uint16_t>());  // comment
      entry.take(8);                         // disk and attributes
      record.header_offset = entry.read<uint32_t>();
      read_zip64_fields(extra, {&record.size, &record.stored_size, &record.header_offset});
      add(name, record);
    }
  }

  // Takes the records that are whole, from the front.
  void scan_headers() {
    const std::string_view file = file_.chars();
    for (size_t at = 0;
         (at = file.find(kLocalHeader, at)) != file.npos && file.size() - at >= kLocalHeaderSize;) {
      Cursor header(file.substr(at + 6), "a zip record's header");
      Record record = read_record(header);
      record.header_offset = static_cast<int64_t>(at);
      const size_t name_size = header.read<uint16_t>(), extra_size = header.read<uint16_t>();
      if (header.rest().size() < name_size + extra_size) return;
      const std::string_view name = header.take(name_size);
      read_zip64_fields(header.take(extra_size), {&record.size, &record.stored_size});
      if ((record.flags & kHasDescriptor) && !find_descriptor(header.rest(), record)) return;
      if (record.stored_size > std::ssize(header.rest())) return;
      add(name, record);
      at += kLocalHeaderSize + name_size + extra_size + record.stored_size;
    }
  }

  void add(std::string_view name, const Record &record) {
    if (record.size < 0 || record.stored_size < 0 || record.header_offset < 0 ||
        !(Checked(record.header_offset) + kLocalHeaderSize + record.stored_size)
             .at_most(records_end_) ||
        (record.method == kStored && record.size > record.stored_size)) {
      fail_damaged("the zip record ", quote(name), " lies outside the bounds of the file");
    }
    // A tool that updates a zip may append the new record and leave the old one.
    const auto [index, added] = names_.insert(name);
    (added ? records_.emplace_back() : records_[index]) = record;
  }

  Bytes stored_bytes(size_t index) const {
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

  // The first `count` bytes, unverified.
  Bytes content(size_t index, int64_t count) const {
    const Record &record = records_[index];
    if ((record.flags & kEncrypted) || (record.method != kStored && record.method != kDeflated)) {
      fail(TW_ERR_UNSUPPORTED, "the zip record ", quote(name(index)), " is ",
           record.flags & kEncrypted ? "encrypted" : concat("compressed by method ", record.method),
           "; unzip the file, and open what comes out");
    }
    const Bytes stored = stored_bytes(index);
    if (record.method == kStored) {
      if (stored.size == record.size) return stored.slice(0, count);
    } else if (const std::optional<Bytes> bytes =
                   inflate_raw(stored.chars(), count, count == record.size)) {
      return *bytes;
    }
    fail_damaged("the zip record ", quote(name(index)), " doesn't hold the ", record.size,
                 " bytes that the directory gives it");
  }

  void verify(size_t index, std::string_view bytes) const {
    // torch writes zeros when checksums are switched off.
    if (records_[index].crc != 0 && records_[index].crc != crc32_of(bytes)) {
      fail_damaged("the zip record ", quote(name(index)), " fails its CRC checksum");
    }
  }

  const Bytes file_;
  int64_t records_end_;
  std::vector<Record> records_;
};

}  // namespace

bool is_zip(std::string_view start) {
  return start.starts_with(kLocalHeader) || start.starts_with(kEnd);
}

std::shared_ptr<Archive> open_zip(const Bytes &file, Document &document) {
  const auto zip = std::make_shared<Zip>(file, document);
  document.verifiers.push_back([zip] { return zip->verify_all(); });
  return zip;
}

}  // namespace tw
