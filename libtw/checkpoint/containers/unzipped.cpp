// A checkpoint that somebody unzipped, as file managers and some hosting sites do unasked.
#include "checkpoint/containers/archive.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw {

PlainArchive open_unzipped(const std::string &folder, Document &document) {
  PlainArchive archive;
  for (const std::string within : {"", "data/", "constants/", "bytecode/"}) {
    if (!os::file_info(concat(folder, "/", within))) continue;
    for (const std::string &name : os::list_folder(concat(folder, "/", within))) {
      const std::string member = within + name, path = concat(folder, "/", member);
      const std::optional<os::FileInfo> file = os::file_info(path);
      if (!file || file->is_folder) continue;
      archive.add(member, with_context([&] { return quote(member); },
                                       [&] { return document.open_file(path); }));
    }
  }
  return archive;
}

}  // namespace tw
