// The zip container, as PKWARE's APPNOTE describes it: stored and deflated records, and zip64.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/name_table.h"
#include "core/bytes.h"

namespace tw {

class Cursor;

// Opening reads only the central directory. Touching each record's own header as well would fault
// in a page for every tensor. Thread-safe.
class Zip {
 public:
  explicit Zip(Bytes file);

  size_t count() const { return records_.size(); }
  std::string_view name(size_t record) const { return names_[record]; }
  int64_t size(size_t record) const { return records_[record].size; }
  std::optional<size_t> find(std::string_view name) const { return names_.find(name); }

  // A stored record's place in the file, unchecked, or a deflated one's bytes, checked.
  Bytes read(size_t record) const;

  // Throws unless `content`, from read(), has the record's checksum.
  void verify(size_t record, const Bytes &content) const;

 private:
  struct Record {
    int64_t header_offset, stored_size, size;
    uint32_t crc;
    uint16_t method;
    bool encrypted;
  };

  void add_record(Cursor &directory);
  Bytes stored_bytes(size_t record) const;
  void check_crc(size_t record, const Bytes &content) const;

  Bytes file_;
  int64_t records_end_ = 0;
  NameTable names_;
  std::vector<Record> records_;
};

}  // namespace tw
