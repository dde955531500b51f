// A checkpoint that somebody unzipped, as file managers and some hosting sites do unasked.
#include "checkpoint/containers/archive.h"
#include "checkpoint/cursor.h"
#include "core/os.h"
#include "core/text.h"

namespace tw {
namespace {

class Unzipped : public Archive {
 public:
  Unzipped(const std::string &folder, Document &document)
      : folder_(os::absolute_path(folder) + '/'), map_(document.map) {
    for (const std::string within : {"", "data/"}) {
      if (!os::file_info(folder_ + within)) continue;
      for (const std::string &name : os::list_folder(folder_ + within)) {
        const std::optional<os::FileInfo> file = os::file_info(folder_ + within + name);
        if (!file || file->is_folder) continue;
        names_.insert(within + name);
        sizes_.push_back(file->size);
        document.note_input(file->size);
      }
    }
  }

  int64_t size(size_t member) const override { return sizes_[member]; }

  std::shared_ptr<Storage> open(size_t member) const override {
    // A process may have only so many mappings, and there is a file for each tensor.
    constexpr int64_t kSmallestMapped = 1 << 20;
    const auto load = [path = concat(folder_, name(member)), size = sizes_[member], map = map_] {
      Bytes bytes =
          with_context([&] { return quote(path); },
                       [&] { return os::load_file(path.c_str(), map && size >= kSmallestMapped); });
      if (bytes.size != size) fail_damaged(quote(path), " has changed since it was opened");
      return bytes;
    };
    auto storage = std::make_shared<Storage>(load);
    if (!map_) storage->bytes();
    return storage;
  }

 private:
  const std::string folder_;
  const bool map_;
  std::vector<int64_t> sizes_;
};

}  // namespace

std::shared_ptr<Archive> open_unzipped(const std::string &folder, Document &document) {
  return std::make_shared<Unzipped>(folder, document);
}

}  // namespace tw
