#include "writer/input_guard.h"

#include <algorithm>
#include <map>

#include "checkpoint/containers/compression.h"
#include "checkpoint/document/values.h"
#include "checkpoint/quantized/config.h"
#include "core/text.h"

namespace tw {
namespace {

// Whether `name` is a record that torch.save writes in every file, or a storage.
bool is_torch_record(std::string_view name) {
  constexpr std::string_view kRecords[] = {"data.pkl",          "byteorder",
                                           "version",           ".format_version",
                                           ".data/version",     ".data/serialization_id",
                                           ".storage_alignment"};
  name.remove_prefix(name.find('/') + 1);
  return name.starts_with("data/") || std::ranges::count(kRecords, name) > 0;
}

// Adds to `losses` whatever a file holds besides its value, such as code or other files in its
// archive.
void add_lost_records(const std::string &path, std::string_view format, const Limits &limits,
                      Names &losses) {
  Document document({.limits = limits});
  const Source file = document.open_file(path);
  const Bytes start = file.peek(kSniffedBytes);
  if (format == "safetensors" || format == "torch-tar") return;
  if (is_compressed(start.chars()) || is_tar(start.chars()))
    return losses.push_back("left out the archive around the checkpoint");
  if (!is_zip(start.chars())) return;
  const std::shared_ptr<Archive> archive = open_zip(file, document);
  Names others;
  for (size_t member = 0; member < archive->count(); ++member) {
    const std::string_view name = archive->name(member);
    const bool is_read = format == "npz" ? name.ends_with(".npy") : is_torch_record(name);
    if (!is_read && !name.ends_with(quantized::kSchemeRecord) && archive->size(member) > 0)
      others.emplace_back(name);
  }
  if (!others.empty()) losses.push_back("left out files of its archive: " + listed(others));
}

// Opening a sharded model gives only its tensors, so anything else in its shards or its index is a
// loss.
void add_lost_parts_of_shards(const Checkpoint &input, const std::string &index, Names &losses) {
  const Document &document = input.document();
  if (read_index(index).value_or(IndexContent()).has_other_entries)
    losses.push_back("left out the other entries of its index");
  std::map<std::string_view, std::string_view> metadata;
  for (const auto &[key, value] : document.annotations) {
    if (value.is_text() && metadata.emplace(key.text(), value.text()).first->second != value.text())
      return losses.push_back(concat("left out the shards' differing ", quote(key.text())));
  }
  for (const auto &file : document.files()) {
    if (os::identity_of(file->path()) == os::identity_of(index)) continue;
    Document shard({.limits = document.limits});
    const Content content = read_path(file->path(), shard);
    if (!is_flat_dict(shard, content.root))
      return losses.push_back("left out all but the tensors of its shards");
    add_lost_records(file->path(), content.format, document.limits, losses);
  }
}

}  // namespace

bool is_flat_dict(const Document &document, Value value) {
  const std::optional<Values> entries = mapping_of(value);
  for (size_t i = 0; entries && i < entries->size(); i += 2) {
    if (!meaning((*entries)[i]).is_text() || !document.leaf(meaning((*entries)[i + 1])))
      return false;
  }
  return entries.has_value();
}

void check_input_survives(const Checkpoint &input, const OldFiles &old_files, Names losses) {
  const auto files = input.document().files();
  std::set<std::pair<uint64_t, uint64_t>> identities;
  for (const auto &file : files) {
    if (const auto identity = os::identity_of(file->path())) identities.insert(*identity);
  }
  const auto is_input = [&](const std::string &path) {
    const auto identity = os::identity_of(path);
    return identity && identities.contains(*identity);
  };
  const bool replaces_file = is_input(old_files.single), replaces_index = is_input(old_files.index);
  const bool replaces_shard = std::ranges::any_of(old_files.shards, is_input);
  if (!replaces_file && !replaces_index && !replaces_shard) return;

  const bool is_sharded = input.format() == std::string_view("sharded");
  if (is_sharded ? !replaces_index : files.size() > 1)
    fail(TW_ERR_ARGUMENT, "this would replace a part of the input; write to another path");
  if (!is_sharded && !replaces_file) {
    fail(TW_ERR_ARGUMENT,
         "the input is only one shard of the model that this would replace; write to another path");
  }
  if (!is_sharded && !old_files.index.empty()) {
    fail(TW_ERR_ARGUMENT, "this would also replace the sharded model beside the input, ",
         quote(old_files.index.substr(old_files.index.rfind('/') + 1)),
         "; remove the stale one of the two, or write to another path");
  }
  for (const Warning &warning : input.warnings()) losses.push_back(warning.text);
  if (losses.empty() && is_sharded) {
    add_lost_parts_of_shards(input, old_files.index, losses);
  } else if (losses.empty()) {
    add_lost_records(files.front()->path(), input.format(), input.document().limits, losses);
  }
  if (losses.empty()) return;
  std::string causes = losses.front();
  for (size_t i = 1; i < losses.size() && causes.size() < 400; ++i) causes += "; " + losses[i];
  fail(TW_ERR_ARGUMENT, "this is the input, and the output would lose some of it (",
       printable(causes, 600), "); write to another path");
}

}  // namespace tw
