// A model in several files, with a JSON index whose "weight_map" gives each tensor's file.
// transformers and diffusers use the map only as a list of files, and read every tensor in those
// files. So some published models have entries that are out of date.
#include <map>

#include "checkpoint/document/json.h"
#include "checkpoint/document/values.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/index/naming.h"
#include "checkpoint/input/cursor.h"
#include "core/text.h"

namespace tw {
namespace {

// Counts the cases of one kind, so that a single warning can stand for them.
struct Cases {
  void add(std::string_view name) {
    if (count++ == 0) first = quote(name);
  }
  std::string text(std::string_view kind) const {
    return concat(kind, ", such as ", first, ": ", count);
  }

  std::string first;
  int64_t count = 0;
};

// Most shards are flat dicts, whose keys are the names.
Named tensors_in(Value root, Document &document) {
  const Values entries = entries_in(root);
  Named flat;
  for (size_t i = 0; i < entries.size(); i += 2) {
    const Value value = meaning(entries[i + 1]);
    if (!entries[i].is(Kind::String) || !document.leaf(value)) break;
    document.heap.budget().spend(std::ssize(entries[i].text()));
    flat.names.insert_numbered(entries[i].text());
    flat.values.push_back(value);
  }
  if (mapping_of(root) && 2 * flat.values.size() == entries.size()) return flat;
  return Naming(document, root).tensors(document.heap.budget(), 0);
}

class Reader {
 public:
  Reader(const std::string &folder, Document &document) : folder_(folder), document_(document) {}

  void list(Value name, Value file) {
    if (!file.is_text()) fail_damaged("its index gives no file for ", quote(name.text()));
    if (!names_.insert(name.text()).second)
      fail_damaged("its index lists ", quote(name.text()), " twice");
    const auto [number, added] = files_.insert(file.text());
    if (added) listed_in_.emplace_back();
    listed_in_[number].push_back(entries_.size());
    entries_.push_back({name, number});
  }

  Value read() {
    for (size_t file = 0; file < files_.size(); ++file) {
      const Source source = open_indexed_file(folder_, files_[file], document_);
      within_file(files_[file], [&] { read_shard(file, source); });
    }
    const Value root = document_.heap.container(Kind::Dict);
    Cases absent;
    for (const Entry &entry : entries_) {
      if (entry.value.present()) {
        document_.heap.assign(root, entry.name, entry.value);
      } else {
        absent.add(entry.name.text());
      }
    }
    if (absent.count > 0 && root.node().items.size == 0)
      fail_damaged("the tensor ", absent.first, " is missing from its shard, as are all others");
    if (absent.count > 0)
      document_.warn(absent.text("its index lists tensors that are missing from the shards"));
    if (repeated_.count > 0) {
      document_.warn(repeated_.text(
          "tensors that are in several shards were read from the one that the index gives"));
    }
    if (ambiguous_.count > 0) {
      document_.report_loss(ambiguous_.text(
          "tensors that are in several shards, of which the index gives none, were read from the "
          "last"));
    }
    report_unlisted_shards();
    return root;
  }

 private:
  static constexpr size_t kUnlisted = SIZE_MAX;

  struct Entry {
    Value name;
    size_t listed_file = kUnlisted;
    Value value{};
    size_t found_file = 0;
  };

  void read_shard(size_t file, const Source &source) {
    std::optional<PlacedSafetensors> placed;
    if (files_[file].ends_with(".safetensors"))
      placed = parse_placed_safetensors(source, document_);
    if (!placed) return add_tensors(file, read_bytes(source, document_).root);

    // torch's writer lists a file's non-tensor values first in the index, in the file's order.
    const std::vector<Source> values = std::exchange(placed->values, {});
    add_tensors(file, read_alone(*placed, Holds::WholeTensors, document_));
    for (size_t i = 0; i < values.size(); ++i) {
      if (i == listed_in_[file].size() || entries_[listed_in_[file][i]].value.present())
        fail_damaged("its index has no name for a value in front of the header");
      entries_[listed_in_[file][i]].value = read_bytes(values[i], document_).root;
    }
  }

  void add_tensors(size_t file, Value root) {
    const Named tensors = tensors_in(root, document_);
    for (size_t i = 0; i < tensors.values.size(); ++i) {
      const std::string_view name = tensors.names[i];
      const auto [number, added] = names_.insert(name);
      if (added) entries_.push_back({document_.heap.text(Kind::String, name)});
      Entry &entry = entries_[number];
      if (entry.value.present()) {
        const bool is_settled = entry.found_file == entry.listed_file;
        (is_settled || file == entry.listed_file ? repeated_ : ambiguous_).add(name);
        if (is_settled || (file != entry.listed_file && files_[file] < files_[entry.found_file]))
          continue;
      }
      entry.value = tensors.values[i];
      entry.found_file = file;
    }
  }

  // Warns of shards that the index omits, as when it lists only "model-1-of-3" and "model-2-of-3".
  void report_unlisted_shards() {
    using Series = std::pair<std::string_view, std::string_view>;
    std::map<Series, int64_t> lacking;
    for (size_t file = 0; file < files_.size(); ++file) {
      if (const std::optional<ShardName> shard = shard_name(files_[file]))
        --lacking.try_emplace({shard->before, shard->after}, shard->count).first->second;
    }
    std::erase_if(lacking, [](const auto &series) { return series.second <= 0; });
    if (lacking.empty()) return;
    Cases unlisted;
    for (const Folder folder(folder_); const std::string &name : folder.names) {
      const std::optional<ShardName> shard = shard_name(name);
      if (shard && lacking.contains({shard->before, shard->after}) && !files_.find(name))
        unlisted.add(name);
    }
    if (unlisted.count > 0)
      document_.report_loss(unlisted.text("shards that its index doesn't list were not read"));
  }

  const std::string &folder_;
  Document &document_;
  NameTable names_, files_;
  std::vector<Entry> entries_;                  // one for each of names_
  std::vector<std::vector<size_t>> listed_in_;  // for each file, its entries in the index
  Cases repeated_, ambiguous_;
};

}  // namespace

Value read_sharded(const Source &index, const std::string &folder, Document &document) {
  const Value json = decode_json(index.peek(index.size()).chars(), "its index", document.heap);
  const std::optional<Values> weight_map = mapping_of(lookup_in_root(json, "weight_map"));
  if (!weight_map) {
    fail(TW_ERR_FORMAT,
         "this is JSON text, but not a checkpoint's index: it has no weight_map; check the path or "
         "the download");
  }
  Reader reader(folder, document);
  for (size_t i = 0; i < weight_map->size(); i += 2)
    reader.list((*weight_map)[i], (*weight_map)[i + 1]);
  return reader.read();
}

}  // namespace tw
