// Checkpoints that are more than one file, and finding the checkpoint in a folder.
#include <algorithm>
#include <cerrno>

#include "checkpoint/cursor.h"
#include "checkpoint/formats/formats.h"
#include "core/os.h"
#include "core/text.h"

namespace tw {
namespace {

using Names = std::vector<std::string>;

Names ending_in(const Names &names, std::initializer_list<std::string_view> endings) {
  Names found;
  std::ranges::copy_if(names, std::back_inserter(found), [&](std::string_view name) {
    return !name.starts_with("._") &&
           std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
  });
  return found;
}

bool is_json_object(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const size_t first = start.find_first_not_of(" \t\r\n");
  return first != start.npos && start[first] == '{';
}

Content read_unzipped(const std::string &folder, Document &document) {
  const std::shared_ptr<Archive> archive = open_unzipped(folder, document);
  const std::optional<size_t> pickle = archive->find("data.pkl");
  if (!pickle) fail_damaged("its data.pkl is not a file");
  return {"torch-unzipped", read_torch_archive(*archive, *pickle, document)};
}

// The names that transformers, PEFT and diffusers give a model's weights come first.
std::optional<std::string> choose_file(const Names &names) {
  for (const char *usual :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
        "pytorch_model.bin.index.json", "adapter_model.safetensors", "adapter_model.bin",
        "diffusion_pytorch_model.safetensors"}) {
    if (std::ranges::count(names, usual) > 0) return usual;
  }
  for (const Names &found :
       {ending_in(names, {".safetensors.index.json"}), ending_in(names, {".index.json"}),
        ending_in(names, {".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pt2", ".npz"})}) {
    if (found.size() > 1) {
      fail(TW_ERR_FORMAT, "the folder holds several checkpoints, such as ", quote(found[0]),
           " and ", quote(found[1]), ", and no one index of them; give the path of one");
    }
    if (!found.empty()) return found[0];
  }
  return std::nullopt;
}

// One shard alone would pass for the whole model.
void check_not_a_shard(std::string_view name) {
  const size_t of = name.rfind("-of-0");
  if (of != name.npos && !name.substr(of).starts_with("-of-00001.")) {
    fail(TW_ERR_FORMAT, "the folder holds the shard ", quote(name),
         ", but its index is missing; download the rest");
  }
}

Content read_file(const std::string &path, const Source &file, Document &document) {
  const size_t name_start = path.rfind('/') + 1;
  const std::string folder = name_start == 0 ? "./" : path.substr(0, name_start),
                    name = path.substr(name_start);

  if (name == "data.pkl" && os::file_info(folder + "data/")) return read_unzipped(folder, document);
  if (name.ends_with(".distcp"))
    fail(TW_ERR_FORMAT, "this is one rank's part of a distributed checkpoint; open its folder");
  if (name == ".metadata") return {"torch-distributed", read_distributed({name}, folder, document)};
  const Bytes start = file.peek(kSniffedBytes);
  if (name.ends_with(".index.json") ||
      (!is_safetensors(start.chars()) && is_json_object(start.chars())))
    return {"sharded", read_sharded(file, folder, document)};
  return read_bytes(file, document);
}

Content read_folder(const std::string &folder, Document &document) {
  const Names names = os::list_folder(folder);
  const auto has = [&](const char *name) { return std::ranges::count(names, name) > 0; };
  if (has("data.pkl") && (has("data") || has("version"))) return read_unzipped(folder, document);
  if (const Names metadata = ending_in(names, {".metadata"});
      !metadata.empty() && !ending_in(names, {".distcp"}).empty()) {
    // Beside a .metadata, the ranks' own ones are left over from an earlier save.
    return {"torch-distributed",
            read_distributed(has(".metadata") ? Names{".metadata"} : metadata, folder, document)};
  }
  if (const std::optional<std::string> name = choose_file(names)) {
    check_not_a_shard(*name);
    return with_context(
        [&] { return quote(*name); },
        [&] { return read_file(folder + *name, document.open_file(folder + *name), document); });
  }
  Names unzipped;
  std::ranges::copy_if(names, std::back_inserter(unzipped), [&](const std::string &name) {
    return os::file_info(folder + name + "/data.pkl").has_value();
  });
  if (unzipped.size() == 1) return read_unzipped(folder + unzipped[0], document);
  if (!ending_in(names, {".distcp"}).empty()) {
    fail(TW_ERR_FORMAT,
         "the folder's .metadata is missing, which a distributed save writes last; copy it too, or "
         "save again");
  }
  fail(TW_ERR_FORMAT, "the folder holds no checkpoint", unzipped.empty() ? "" : " of its own",
       "; give the path of one");
}

}  // namespace

Source open_indexed_file(const std::string &folder, std::string_view name, Document &document) {
  if (name.starts_with('/') || concat("/", name, "/").find("/../") != name.npos ||
      name.find('\0') != name.npos) {
    fail(TW_ERR_FORMAT, "its index names ", quote(name),
         ", which is outside its folder; move the file there, or link to it");
  }
  const std::string path = concat(folder, name);
  if (!os::file_info(path)) {
    throw Error(TW_ERR_IO,
                concat("the shard ", quote(name), " is missing; copy or download it too"), ENOENT);
  }
  return with_context([&] { return quote(name); }, [&] { return document.open_file(path); });
}

Content read_path(const std::string &path, Document &document) {
  // Asking first would cost every file another walk of its path.
  Source file;
  try {
    file = document.open_file(path, os::File::Role::Whole);
  } catch (const Error &error) {
    if (error.os_error() != EISDIR) throw;
    return read_folder(path + '/', document);
  }
  return read_file(path, file, document);
}

}  // namespace tw
