// Checkpoints that are more than one file, and finding the checkpoint in a folder.
#include <algorithm>
#include <cerrno>

#include "checkpoint/formats/deepspeed.h"
#include "checkpoint/formats/distributed.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/gguf.h"
#include "checkpoint/formats/model_folders.h"
#include "checkpoint/formats/rank_files.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/input/cursor.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw {
namespace {

// Splits a path into its folder, which ends in '/', and its file name.
std::pair<std::string, std::string> split(const std::string &path) {
  const size_t name_start = path.rfind('/') + 1;
  return {name_start == 0 ? "./" : path.substr(0, name_start), path.substr(name_start)};
}

bool is_json_object(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const size_t first = start.find_first_not_of(" \t\r\n");
  return first != start.npos && start[first] == '{';
}

Content read_unzipped(const std::string &folder, Document &document) {
  const PlainArchive archive = open_unzipped(folder, document);
  const std::optional<size_t> pickle = archive.find("data.pkl");
  if (!pickle) fail_damaged("its data.pkl is not a file");
  return {"torch-unzipped", read_torch_archive(archive, *pickle, document)};
}

// `index` must be the file that the document opened last. A writer commits a model by replacing the
// index. So the shards belong to one model if the index has not been replaced once they are all
// open.
Value read_unless_replaced(const Source &index, const std::string &folder, Document &document) {
  const std::shared_ptr<const os::File> file = document.files().back();
  const auto check = [&] {
    if (file->is_pipe() || file->is_at_its_path()) return;
    throw Error(TW_ERR_IO, "the model was replaced while it was being opened; open it again",
                ESTALE);
  };
  Value root;
  try {
    root = read_sharded(index, folder, document);
  } catch (const Error &) {
    check();  // a replaced model is the better explanation of a missing shard
    throw;
  }
  check();
  return root;
}

// `file` must be the file that the document opened last.
Content read_file(const std::string &path, const Source &file, Document &document) {
  const auto [folder, name] = split(path);
  if (name == "data.pkl" && os::file_info(folder + "data/")) return read_unzipped(folder, document);
  if (is_chunk_file_name(name))
    fail(TW_ERR_FORMAT, "this is one rank's part of a distributed checkpoint; open its folder");
  if (is_metadata_name(name))
    return {"torch-distributed", read_metadata_file(file, folder, name, document)};
  if (name.ends_with(".safetensors")) {
    const Holds holds = is_rank_safetensors_name(name)                 ? Holds::Slices
                        : shard_name(name) || is_model_file_name(name) ? Holds::WholeTensors
                                                                       : Holds::Unknown;
    if (const std::optional<PlacedSafetensors> placed = parse_placed_safetensors(file, document))
      return {"safetensors", read_alone(*placed, holds, document)};
  }
  const Bytes start = file.peek(kSniffedBytes);
  if (is_gguf(start.chars())) return {"gguf", read_gguf(file, folder, name, document)};
  if (is_index_name(name) || (!is_safetensors(start.chars()) && is_json_object(start.chars())))
    return {"sharded", read_unless_replaced(file, folder, document)};
  return read_bytes(file, document);
}

Content read_chosen(const Folder &folder, const std::string &name, Document &document) {
  const std::string path = folder.path + name;
  const Content content =
      within_file(name, [&] { return read_file(path, document.open_file(path), document); });
  report_other_weights(folder, name, document);
  return content;
}

std::optional<std::string> only_one(const Names &names) {
  if (names.size() > 1) fail_several_checkpoints(names[0], names[1]);
  return names.empty() ? std::nullopt : std::optional(names[0]);
}

std::optional<std::string> only_index(const Folder &folder) {
  const Names safetensors = folder.where([](std::string_view name) {
    return is_index_name(name) && name.find(".safetensors.") != name.npos;
  });
  return only_one(safetensors.empty() ? folder.where(is_index_name) : safetensors);
}

// A save with consolidation has the ranks write into the subfolder "sharded", and writes the index
// last.
std::optional<Content> read_rank_safetensors(const Folder &folder, Document &document) {
  const auto read = [&](const Folder &holder) -> std::optional<Content> {
    const Names names = holder.where(is_rank_safetensors_name);
    if (names.empty()) return std::nullopt;
    const Value root = read_distributed_safetensors(holder, document);
    report_other_weights(folder, names[0], document);
    return Content{"safetensors-distributed", root};
  };
  if (const std::optional<Content> content = read(folder)) return content;
  const std::optional<Folder> inner = folder.subfolder("sharded");
  return inner ? read(*inner) : std::nullopt;
}

// Whether `name` is a shard of an unfinished save. While a save switches a model between "a.pt" and
// shards, "a-00001-of-00002.pt" or "a-tw1-00001-of-00002.pt" may lie beside "a.pt" with no index.
bool is_left_over(std::string_view name, const Folder &folder) {
  const std::optional<ShardName> shard = shard_name(name);
  if (!shard || !shard->before.ends_with('-')) return false;
  const std::string_view stem = shard->before.substr(0, shard->before.size() - 1),
                         extension = name.substr(name.rfind('.'));
  return folder.has(concat(stem, extension)) ||
         folder.has(concat(stem.substr(0, stem.rfind("-tw")), extension));
}

// Refuses shards without an index, since one shard alone would be mistaken for the whole model.
void refuse_shards(const Names &names) {
  for (const std::string &name : names) {
    const std::optional<ShardName> shard = shard_name(name);
    if (!shard || shard->count == 1) continue;
    fail(TW_ERR_FORMAT, "the folder holds the shard ", quote(name),
         ", but its index is missing; download the rest");
  }
}

[[noreturn]] void refuse_folder(const Folder &folder, bool has_unzipped) {
  if (!folder.where(is_chunk_file_name).empty()) {
    fail(TW_ERR_FORMAT,
         "the folder's .metadata is missing, which a distributed save writes last; copy it too, or "
         "save again");
  }
  const Names models = model_subfolders(folder);
  fail(TW_ERR_FORMAT, "the folder holds no checkpoint",
       has_unzipped || !models.empty() ? " of its own" : "", "; give the path of one",
       models.empty() ? "" : concat(", such as its subfolder ", quote(models[0])));
}

Content read_folder(const Folder &folder, Document &document) {
  if (folder.has("data.pkl") && (folder.has("data") || folder.has("version")))
    return read_unzipped(folder.path, document);
  if (!folder.where(is_metadata_name).empty() && !folder.where(is_chunk_file_name).empty()) {
    const Value root = read_distributed(folder, document);
    report_other_weights(folder, ".metadata", document);
    return {"torch-distributed", root};
  }
  if (const auto name = choose_model_file(folder, document))
    return read_chosen(folder, *name, document);
  if (const auto name = only_index(folder)) return read_chosen(folder, *name, document);
  if (const auto content = read_rank_safetensors(folder, document)) return *content;
  refuse_zero_folder(folder);
  if (const auto content = read_rank_folder(folder, document)) return *content;

  Names checkpoints = folder.where(is_checkpoint_name);
  std::erase_if(checkpoints, [&](const std::string &name) { return is_left_over(name, folder); });
  refuse_shards(checkpoints);
  if (const auto name = only_one(checkpoints)) return read_chosen(folder, *name, document);
  Names unzipped;
  std::ranges::copy_if(folder.names, std::back_inserter(unzipped), [&](const std::string &name) {
    return os::file_info(folder.path + name + "/data.pkl").has_value();
  });
  if (unzipped.size() == 1) return read_unzipped(folder.path + unzipped[0], document);
  if (const auto name = choose_gguf_file(folder)) return read_chosen(folder, *name, document);
  if (const Names others = folder.where(may_be_checkpoint_name);
      others.size() == 1 && unzipped.empty() && folder.where(is_chunk_file_name).empty() &&
      model_subfolders(folder).empty()) {
    return read_chosen(folder, others[0], document);
  }
  refuse_folder(folder, !unzipped.empty());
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
  return within_file(name, [&] { return document.open_file(path); });
}

Content read_path(const std::string &path, Document &document) {
  // The path is opened as a file first, since checking for a folder would resolve every path twice.
  Source file;
  try {
    file = document.open_file(path, os::File::Role::Whole);
  } catch (const Error &error) {
    if (error.os_error() == EISDIR) return read_folder(Folder(path + '/'), document);
    const auto [folder, name] = split(path);
    if (error.os_error() == ENOENT && name.find('*') != name.npos && os::file_info(folder)) {
      if (const auto content = read_rank_pattern(Folder(folder), name, document)) return *content;
    }
    throw;
  }
  return read_file(path, file, document);
}

}  // namespace tw
