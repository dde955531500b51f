#include "checkpoint/formats/model_folders.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "checkpoint/document/json.h"
#include "checkpoint/document/values.h"
#include "checkpoint/formats/distributed.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw {
namespace {

enum class Library { Transformers, Diffusers, Peft };

struct Convention {
  std::string_view stem, extension;
  Library library;
};

// The conventions are in order of preference.
constexpr Convention kConventions[] = {
    {"model", ".safetensors", Library::Transformers},
    {"pytorch_model", ".bin", Library::Transformers},
    {"diffusion_pytorch_model", ".safetensors", Library::Diffusers},
    {"diffusion_pytorch_model", ".bin", Library::Diffusers},
    {"adapter_model", ".safetensors", Library::Peft},
    {"adapter_model", ".bin", Library::Peft},
};

struct ModelFile {
  enum class Kind { Whole, Index, Shard };

  std::string_view name;
  const Convention *convention;
  Kind kind;
  std::string variant;  // such as ".fp16"
};

// A variant may appear anywhere after the stem: "model.fp16.safetensors",
// "model.safetensors.index.fp16.json", "model.safetensors.fp16.index.json", and before or after a
// shard's number.
std::optional<ModelFile> model_file(std::string_view name) {
  using enum ModelFile::Kind;
  const std::optional<ShardName> shard = shard_name(name);
  const ModelFile::Kind kind = is_index_name(name) ? Index : shard ? Shard : Whole;
  std::string plain(name);
  if (kind == Shard && shard->before.ends_with('-')) {
    const size_t start = shard->before.size() - 1;
    plain.erase(start, plain.find('.', start) - start);
  }
  for (const Convention &convention : kConventions) {
    if (!plain.starts_with(concat(convention.stem, "."))) continue;
    std::string variant = plain.substr(convention.stem.size());
    const auto remove = [&](std::string_view part) {
      const size_t at = concat(variant, ".").rfind(concat(part, "."));
      if (at != variant.npos) variant.erase(at, part.size());
      return at != variant.npos;
    };
    const bool ends_right =
        kind == Index ? remove(".json") && remove(".index") : name.ends_with(convention.extension);
    if (ends_right && remove(convention.extension))
      return ModelFile{name, &convention, kind, std::move(variant)};
  }
  return std::nullopt;
}

std::vector<ModelFile> model_files(const Folder &folder) {
  std::vector<ModelFile> files;
  for (const std::string &name : folder.names) {
    if (std::optional<ModelFile> file = model_file(name)) files.push_back(std::move(*file));
  }
  return files;
}

// transformers lets a model's config.json name its weights file.
std::optional<std::string> configured_file(const Folder &folder, const Limits &limits) {
  constexpr std::string_view kKey = "transformers_weights";
  constexpr int64_t kLargestConfiguration = 16 << 20;
  const std::string path = folder.path + "config.json";
  const std::optional<os::FileInfo> file = os::file_info(path);
  if (!file || file->size == 0 || file->size > kLargestConfiguration) return std::nullopt;
  const std::string text = os::read_text(path).value_or("");
  if (text.find(kKey) == text.npos) return std::nullopt;
  pickle::Heap heap(limits.max_index_bytes);
  const Value name = lookup_in_root(decode_json(text, "its config.json", heap), kKey);
  if (!name.is_text() || !folder.has(name.text())) return std::nullopt;
  return std::string(name.text());
}

// Whether `file` holds the model of `chosen` in another format or precision.
bool is_another_form(const ModelFile &file, const ModelFile &chosen) {
  constexpr std::string_view kPrecisions[] = {"", ".fp16", ".bf16", ".fp32", ".fp8"};
  if (file.convention->library != chosen.convention->library) return false;
  if (file.variant == chosen.variant) return file.convention != chosen.convention;
  return std::ranges::count(kPrecisions, file.variant) > 0;
}

void report_subfolders(const Folder &folder, std::string_view chosen, Document &document) {
  // model_index.json lists the components of a diffusers pipeline, and modules.json those of a
  // sentence-transformers model.
  const bool has_parts = folder.has("model_index.json") || folder.has("modules.json");
  // Beside a complete model, a subfolder holds another version of that model, and needs no warning.
  if (!has_parts && !folder.has("adapter_config.json") && is_model_file_name(chosen)) return;
  for (const std::string &name : model_subfolders(folder)) {
    if (name.starts_with("checkpoint-")) continue;
    std::string text = concat("the weights in the subfolder ", quote(name),
                              " were not read; open that too, or give the path of one file");
    has_parts ? document.report_loss(std::move(text)) : document.warn(std::move(text));
  }
}

}  // namespace

bool is_model_file_name(std::string_view name) { return model_file(name).has_value(); }

std::optional<std::string> choose_model_file(const Folder &folder, Document &document) {
  using enum ModelFile::Kind;
  if (std::optional<std::string> name = configured_file(folder, document.limits)) return name;
  const std::vector<ModelFile> files = model_files(folder);
  const auto level = [](const ModelFile &file) {
    return std::tuple(file.kind == Shard, file.convention->library == Library::Peft,
                      !file.variant.empty());
  };
  const auto best = std::ranges::min_element(files, {}, [&](const ModelFile &file) {
    return std::tuple(level(file), file.convention, file.kind);
  });
  if (best == files.end() || best->kind == Shard) return std::nullopt;

  const ModelFile *index = nullptr;
  bool has_shards = false;
  for (const ModelFile &file : files) {
    if (level(file) == level(*best) && file.variant != best->variant)
      fail_several_checkpoints(best->name, file.name);
    if (file.convention != best->convention || file.variant != best->variant) continue;
    if (file.kind == Index) index = &file;
    has_shards = has_shards || file.kind == Shard;
  }
  if (best->kind == Index || !index || !has_shards) return std::string(best->name);

  // Saving shards doesn't remove an earlier single file, and the libraries differ in which of the
  // two they read.
  const bool index_wins = best->convention->library == Library::Diffusers;
  const std::string_view chosen = index_wins ? index->name : best->name;
  document.warn(concat("the folder holds both ", quote(best->name), " and ", quote(index->name),
                       "; ", quote(chosen), " was read, as ",
                       index_wins ? "diffusers" : "transformers", " would; remove the stale one"));
  return std::string(chosen);
}

void report_other_weights(const Folder &folder, std::string_view chosen, Document &document) {
  std::set<std::string_view> read;
  for (const auto &file : document.files())
    read.insert(std::string_view(file->path()).substr(file->path().rfind('/') + 1));
  const std::optional<ModelFile> own = model_file(chosen);
  const auto is_adapter = [](const std::optional<ModelFile> &file) {
    return file && file->convention->library == Library::Peft;
  };

  Names adapters, others;
  for (const std::string &name : folder.where(may_be_checkpoint_name)) {
    if (read.contains(name) || is_trainer_state_name(name)) continue;
    const std::optional<ModelFile> file = model_file(name);
    if (own && file && is_another_form(*file, *own)) continue;
    (is_adapter(file) ? adapters : others).push_back(name);
  }
  // Other weights beside an adapter are its base model, or the layers that were trained in full.
  if (const auto more = std::ranges::find_if(others, is_checkpoint_name);
      is_adapter(own) && more != others.end()) {
    document.report_loss(concat(quote(*more), " was not read, but only the adapter ", quote(chosen),
                                "; give the path of each"));
    others.erase(more);
  }
  if (!adapters.empty()) {
    document.report_loss(concat("the adapter ", quote(adapters[0]), " was not read, but only ",
                                quote(chosen), "; give the path of each"));
  }
  if (!others.empty()) {
    document.warn(concat("files that may hold weights too were not read, such as ",
                         quote(others[0]), ": ", others.size()));
  }
  report_subfolders(folder, chosen, document);
}

Names model_subfolders(const Folder &folder) {
  const auto holds_weights = [](std::string_view name) {
    return is_model_file_name(name) || name.starts_with("model_world_size_") ||
           is_chunk_file_name(name);
  };
  Names found;
  for (const std::string &name : folder.names) {
    const std::optional<Folder> inner = folder.subfolder(name);
    if (inner && std::ranges::any_of(inner->names, holds_weights)) found.push_back(name);
  }
  return found;
}

void fail_several_checkpoints(std::string_view one, std::string_view another) {
  fail(TW_ERR_FORMAT, "the folder holds several checkpoints, such as ", quote(one), " and ",
       quote(another), ", and no one index of them; give the path of one");
}

}  // namespace tw
