// Named members, in a zip, a tar or a folder.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/document/document.h"
#include "checkpoint/document/name_table.h"

namespace tw {

class Archive {
 public:
  virtual ~Archive() = default;

  // Names have '/' between folders.
  size_t count() const { return names_.size(); }
  std::string_view name(size_t member) const { return names_[member]; }
  std::optional<size_t> find(std::string_view name) const { return names_.find(name); }

  virtual int64_t size(size_t member) const = 0;

  // It may outlast the archive.
  virtual Source open(size_t member) const = 0;

  Bytes read(size_t member) const { return open(member).read(); }

  // Another archive that follows this one in its file, or no bytes.
  const Source &tail() const { return tail_; }

 protected:
  NameTable names_;
  Source tail_;
};

// Each registers its checksums, and what it may inflate, with the document.
std::shared_ptr<Archive> open_zip(const Source &file, Document &document);
std::shared_ptr<Archive> open_tar(const Source &file);

// The files in a folder and in its folders of storages, which is all of an unzipped checkpoint.
std::shared_ptr<Archive> open_unzipped(const std::string &folder, Document &document);

bool is_zip(std::string_view start);
bool is_tar(std::string_view start);

}  // namespace tw
