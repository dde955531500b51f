// A checkpoint that somebody unzipped, as file managers and some hosting sites do unasked.
#include "checkpoint/containers/archive.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw {
namespace {

class Unzipped : public Archive {
 public:
  Unzipped(const std::string &folder, Document &document) {
    for (const std::string within : {"", "data/", "constants/", "bytecode/"}) {
      if (!os::file_info(concat(folder, "/", within))) continue;
      for (const std::string &name : os::list_folder(concat(folder, "/", within))) {
        const std::string member = within + name, path = concat(folder, "/", member);
        const std::optional<os::FileInfo> file = os::file_info(path);
        if (!file || file->is_folder) continue;
        names_.insert(member);
        members_.push_back(
            with_context([&] { return quote(member); }, [&] { return document.open_file(path); }));
      }
    }
  }

  int64_t size(size_t member) const override { return members_[member].size(); }
  Source open(size_t member) const override { return members_[member]; }

 private:
  std::vector<Source> members_;
};

}  // namespace

std::shared_ptr<Archive> open_unzipped(const std::string &folder, Document &document) {
  return std::make_shared<Unzipped>(folder, document);
}

}  // namespace tw
