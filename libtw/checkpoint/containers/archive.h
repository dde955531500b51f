// An archive of named members: a zip, a tar or a folder.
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

  // The returned Source may outlive the archive.
  virtual Source open(size_t member) const = 0;

  Bytes read(size_t member) const { return open(member).read(); }

  // Another archive that follows this one in the same file. It is empty if there is none.
  const Source &tail() const { return tail_; }

 protected:
  NameTable names_;
  Source tail_;
};

// An archive whose members are all open: a tar or a folder.
class PlainArchive : public Archive {
 public:
  // A member replaces an earlier one of the same name.
  void add(std::string_view name, Source content) {
    const auto [index, added] = names_.insert(name);
    (added ? members_.emplace_back() : members_[index]) = std::move(content);
  }
  int64_t size(size_t member) const override { return members_[member].size(); }
  Source open(size_t member) const override { return members_[member]; }

 private:
  std::vector<Source> members_;
};

// open_zip() registers the zip's checksums and the sizes of its deflated records with the document.
std::shared_ptr<Archive> open_zip(const Source &file, Document &document);
PlainArchive open_tar(const Source &file);

// Opens an unzipped checkpoint. The members are the files in `folder` and in its subfolders of
// storages.
PlainArchive open_unzipped(const std::string &folder, Document &document);

bool is_zip(std::string_view start);
bool is_tar(std::string_view start);

}  // namespace tw
