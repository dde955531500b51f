// A torch.distributed.checkpoint folder. Its .metadata is a pickle that gives each tensor's shape
// and dtype, and where each chunk of it lies: a byte range of a rank's file, which is itself a
// torch.save or safetensors. Ranks that save without collectives each write a __N.metadata instead.
#include "checkpoint/formats/distributed.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <map>
#include <set>

#include "checkpoint/document/key_text.h"
#include "checkpoint/document/name_table.h"
#include "checkpoint/document/values.h"
#include "checkpoint/formats/rank_files.h"
#include "checkpoint/formats/ranks.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/pieces.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kShared = ".metadata";

std::optional<int64_t> rank_of_metadata(std::string_view name) {
  return number_between(name, "__", kShared);
}

// Puts values back at the paths that they had in the state dict. An integer step is a list's index.
class Nest {
 public:
  explicit Nest(Document &document)
      : document_(document), root_(document.heap.container(Kind::Dict)) {}

  Value root() const { return root_; }

  void put(Values path, Value value) {
    Value parent = root_;
    for (size_t i = 0; i < path.size(); ++i) {
      const bool last = i + 1 == path.size();
      std::string step;
      append_key(step, path[i], document_.limits);
      document_.heap.budget().spend(kStepBytes + std::ssize(step));
      const auto [place, added] = children_.try_emplace({parent.node().id, step});
      if (added) {
        const Value child =
            last ? value
                 : document_.heap.container(path[i + 1].is(Kind::Int) ? Kind::List : Kind::Dict);
        attach(parent, path[i], child);
        if (!last) place->second = child;
      } else if (last || !place->second.present()) {
        fail_damaged("two of its values have the same path");
      }
      parent = place->second;
    }
  }

 private:
  static constexpr int64_t kStepBytes = 128;

  void attach(Value parent, Value key, Value child) {
    if (parent.is(Kind::Dict)) return document_.heap.assign(parent, key, child);
    if (!key.is(Kind::Int) || key.integer() < 0)
      fail_damaged("a path leads into a list by no index");
    pickle::Array &items = parent.node().items;
    while (items.size <= key.integer()) document_.heap.append(items, Value::none());
    items.data[key.integer()] = child;
  }

  Document &document_;
  const Value root_;
  // Maps a parent's id and a key to the child container. A final value has an absent entry.
  std::map<std::pair<uint32_t, std::string>, Value> children_;
};

// The files that hold the chunks.
class ChunkFiles {
 public:
  ChunkFiles(const std::string &folder, Document &document)
      : folder_(folder), document_(document) {}

  // Reads the chunk of `name` that `place` locates. Returns an absent value if it is compressed.
  Value content_at(Value place, std::string_view name, const Dims &offsets) {
    const Value path = lookup(place, "relative_path"), offset = lookup(place, "offset"),
                length = lookup(place, "length");
    if (!path.is_text() || !offset.is(Kind::Int) || !length.is(Kind::Int) || offset.integer() < 0 ||
        length.integer() < 0) {
      fail_damaged("the place of a chunk in its metadata is malformed");
    }
    const auto [number, added] = names_.insert(path.text());
    if (added) files_.push_back({open_indexed_file(folder_, path.text(), document_)});
    File &file = files_[number];
    const auto read = [&] {
      if (length.integer() > file.source.size() - offset.integer())
        fail_truncated("it ends inside a chunk");
      file.described_size = std::max(file.described_size, offset.integer() + length.integer());
      if (!items_in(lookup(place, "transform_descriptors")).empty()) return Value();
      if (has_safetensors_at(file, offset.integer())) return tensor_in(file, name, offsets);
      document_.inflate(length.integer());  // many chunks could name the same bytes
      return read_bytes(file.source.slice(offset.integer(), length.integer()), document_).root;
    };
    return within_file(path.text(), read);
  }

  bool end_with_their_chunks() const {
    return std::ranges::all_of(
        files_, [](const File &file) { return file.described_size == file.source.size(); });
  }

 private:
  struct File {
    Source source;
    int64_t described_size = 0;
    // In a chunk file, the safetensors data follows the values that are not tensors. The metadata
    // gives the start of that data as the offset of every chunk in it.
    int64_t safetensors_offset = -1;
    std::map<std::string_view, std::pair<Value, Dims>> tensors{};
  };

  bool has_safetensors_at(File &file, int64_t offset) {
    if (file.safetensors_offset >= 0) return offset == file.safetensors_offset;
    const Source rest = file.source.from(offset);
    if (!is_safetensors(rest.peek(kSniffedBytes).chars())) return false;
    const PlacedSafetensors placed = parse_placed_safetensors(rest, document_).value();
    const Values entries = *mapping_of(placed.tensors);
    for (size_t i = 0; i < placed.offsets.size(); ++i)
      file.tensors[entries[2 * i].text()] = {entries[2 * i + 1], placed.offsets[i]};
    file.safetensors_offset = offset;
    file.described_size = file.source.size();
    return true;
  }

  static Value tensor_in(const File &file, std::string_view name, const Dims &offsets) {
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end() || found->second.second != offsets)
      fail_damaged("it lacks the chunk of ", quote(name), " at ", offsets);
    return found->second.first;
  }

  const std::string &folder_;
  Document &document_;
  NameTable names_;
  std::deque<File> files_;
};

tw_dtype dtype_in(Value description) {
  // The pickled state of `properties` is a tuple that starts with the dtype.
  const Value properties = lookup(description, "properties");
  const Values fields = items_in(state_of(properties));
  const Value type = fields.empty() ? lookup(properties, "dtype") : fields[0];
  return type.is(Kind::Global) ? dtype_named(type.global().name) : TW_DTYPE_UNKNOWN;
}

// Reads the metadata files of one save.
class Reader {
 public:
  Reader(const std::string &folder, Document &document)
      : folder_(folder), document_(document), files_(folder, document) {}

  // Returns a dict from the flat names to the values, in which a tensor may be a slice.
  Value read(const Source &file) {
    const Value values = document_.heap.container(Kind::Dict);
    for (const Entry &entry : entries_of(read_plain_pickle(file, document_))) {
      if (const std::optional<Dims> shape = dims_of(lookup(entry.description, "size"))) {
        document_.heap.assign(values, entry.name, document_.add(tensor_of(entry, *shape)));
      } else if (!entry.chunks.empty() && entry.chunks[0].content.present()) {
        document_.heap.assign(values, entry.name, entry.chunks[0].content);
      } else {
        document_.warn(
            concat("the value ", quote(entry.name.text()), " can't be read, and was left out"));
      }
    }
    return values;
  }

  // Reads either .metadata or the metadata files of all ranks. Returns a dict like read()'s, in
  // which every tensor is complete.
  Value read_all(const Names &names) {
    std::vector<Value> ranks;
    for (const std::string &name : names)
      ranks.push_back(read(open_indexed_file(folder_, name, document_)));
    return names[0] == kShared ? whole(ranks[0]) : merge_ranks(ranks, document_);
  }

  // Returns `values` after checking that none of its tensors is only a slice.
  Value whole(Value values) const {
    const Values entries = *mapping_of(values);
    for (size_t i = 0; i < entries.size(); i += 2) {
      const Leaf *leaf = document_.leaf(entries[i + 1]);
      if (leaf && leaf->pieces)
        fail_damaged("the chunks of ", quote(entries[i].text()), " leave a part of it missing");
    }
    return values;
  }

  // Restores the state dict's nesting, given a dict from flat names to values.
  Value nested(Value values) {
    Nest nest(document_);
    const Values entries = *mapping_of(values);
    for (size_t i = 0; i < entries.size(); i += 2) {
      const Values path = paths_[entries[i].text()];
      nest.put(path.empty() ? entries.subspan(i, 1) : path, entries[i + 1]);
    }
    return nest.root();
  }

  bool files_end_with_their_chunks() const { return files_.end_with_their_chunks(); }

  // Makes later reads add a line to `lines` for each chunk, giving its identity and its location.
  void describe_chunks(std::set<std::string> &lines) { lines_ = &lines; }

 private:
  struct Chunk {
    Dims offsets;
    Value content;  // absent if the chunk is compressed
  };

  struct Entry {
    Value name, description;
    std::vector<Chunk> chunks{};
  };

  std::vector<Entry> entries_of(Value metadata) {
    const std::optional<Values> described = mapping_of(lookup(metadata, "state_dict_metadata")),
                                places = mapping_of(lookup(metadata, "storage_data"));
    if (!described || !places) fail_damaged("its metadata is not that of a distributed checkpoint");
    NameTable names;
    std::vector<Entry> entries;
    for (size_t i = 0; i < described->size(); i += 2) {
      const Value name = (*described)[i];
      if (!name.is_text()) fail_damaged("a name in its metadata is not a string");
      if (names.insert(name.text()).second) entries.push_back({name, (*described)[i + 1]});
    }
    const Values paths = entries_in(lookup(metadata, "planner_data"));
    for (size_t i = 0; i < paths.size(); i += 2) {
      if (paths[i].is_text()) paths_[paths[i].text()] = items_in(paths[i + 1]);
    }
    for (size_t i = 0; i < places->size(); i += 2) {
      const Value name = lookup((*places)[i], "fqn"), place = (*places)[i + 1];
      const std::optional<size_t> found = name.is_text() ? names.find(name.text()) : std::nullopt;
      if (!found) continue;
      Entry &entry = entries[*found];
      const Dims offsets = dims_of(lookup((*places)[i], "offset")).value_or(Dims());
      entry.chunks.push_back({offsets, files_.content_at(place, name.text(), offsets)});
      if (lines_) describe(entry, place);
    }
    return entries;
  }

  void describe(const Entry &entry, Value place) {
    const auto &[offsets, content] = entry.chunks.back();
    const Leaf *leaf = document_.leaf(meaning(content));
    if (leaf && leaf->layout.count() == 0) return;
    std::string line = concat(
        lookup(place, "relative_path").text(), " ", lookup(place, "offset").integer(), " ", offsets,
        dims_of(lookup(entry.description, "size")).value_or(Dims()), entry.name.text());
    document_.heap.budget().spend(std::ssize(line));
    lines_->insert(std::move(line));
  }

  Leaf tensor_of(const Entry &entry, const Dims &shape) {
    Pieces pieces{dtype_in(entry.description), shape};
    std::set<std::string> boxes;
    for (const Value box : items_in(lookup(entry.description, "chunks"))) {
      std::string text = concat(dims_of(lookup(box, "offsets")).value_or(Dims()),
                                dims_of(lookup(box, "sizes")).value_or(Dims()));
      document_.heap.budget().spend(kBoxBytes + std::ssize(text));
      boxes.insert(std::move(text));
    }
    for (const auto &[offsets, content] : entry.chunks) {
      if (!content.present()) {
        return Leaf::unreadable(
            pieces.dtype, shape,
            "its chunks are compressed, which libtw doesn't read; save it without extensions");
      }
      const Leaf *leaf = document_.leaf(meaning(content));
      if (leaf && !leaf->problem.empty())
        return Leaf::unreadable(pieces.dtype, shape, leaf->problem);
      if (!leaf || (pieces.dtype != TW_DTYPE_UNKNOWN && leaf->layout.dtype != pieces.dtype) ||
          !boxes.contains(concat(offsets, leaf->layout.shape))) {
        fail_two_saves("a chunk of ", quote(entry.name.text()),
                       " is not what the metadata describes");
      }
      pieces.dtype = leaf->layout.dtype;
      pieces.found.push_back({offsets, *leaf});
    }
    return put_together(std::move(pieces), document_).leaf;
  }

  static constexpr int64_t kBoxBytes = 64;

  const std::string &folder_;
  Document &document_;
  ChunkFiles files_;
  std::map<std::string_view, Values> paths_;  // by flat name
  std::set<std::string> *lines_ = nullptr;
};

// The ranks' own metadata files, in the order of the ranks.
Names metadata_of_ranks(const Folder &folder) {
  Names names = folder.where([](std::string_view name) { return !!rank_of_metadata(name); });
  std::ranges::sort(names, {}, rank_of_metadata);
  return names;
}

void check_ranks(const Folder &folder, const Names &metadata, Document &document) {
  std::vector<int64_t> ranks;
  for (const std::string &name : metadata) ranks.push_back(*rank_of_metadata(name));
  check_consecutive(ranks, 0);
  // Beside a stale .metadata, the chunks of further ranks belong to that earlier save.
  if (folder.has(kShared)) return;
  for (const std::string &name : folder.where(is_chunk_file_name)) {
    const std::optional<Numbered> rank = number_at(name, 2);
    if (!rank || rank->number < std::ssize(ranks)) continue;
    return document.report_loss(concat(quote(name), " was not read, since the metadata of rank ",
                                       rank->number,
                                       " is missing; copy that too, or if the file "
                                       "is stale, remove it"));
  }
}

// Returns a line for each chunk that the `metadata` files describe, or nothing unless the chunk
// files hold exactly those chunks.
std::optional<std::set<std::string>> chunks_if_current(const Folder &folder, const Names &metadata,
                                                       const Limits &limits) {
  Document trial({.limits = limits});
  Reader reader(folder.path, trial);
  std::set<std::string> lines;
  reader.describe_chunks(lines);
  try {
    for (const std::string &name : metadata)
      reader.read(open_indexed_file(folder.path, name, trial));
  } catch (const Error &error) {
    if (error.status() != TW_ERR_FORMAT && error.os_error() != ENOENT) throw;
    return std::nullopt;
  }
  return reader.files_end_with_their_chunks() ? std::optional(std::move(lines)) : std::nullopt;
}

// Saves with and without collectives write the same chunk files, and neither removes the other's
// metadata. The chunks show which save came last. Timestamps would not, once the files are copied.
Names current_metadata(const Folder &folder, const Limits &limits) {
  const Names shared{std::string(kShared)}, own = metadata_of_ranks(folder);
  if (own.empty() || !folder.has(kShared)) return own.empty() ? shared : own;
  const auto by_shared = chunks_if_current(folder, shared, limits),
             by_own = chunks_if_current(folder, own, limits);
  if (by_shared && (!by_own || by_own == by_shared)) return shared;
  if (by_own && !by_shared) return own;
  fail_two_saves("its chunks fit ", by_own ? "both" : "neither", " its .metadata ",
                 by_own ? "and " : "nor ", quote(own[0]));
}

}  // namespace

bool is_chunk_file_name(std::string_view name) { return name.ends_with(".distcp"); }

bool is_metadata_name(std::string_view name) { return name == kShared || rank_of_metadata(name); }

Value read_distributed(const Folder &folder, Document &document) {
  const Names metadata = current_metadata(folder, document.limits);
  if (metadata[0] != kShared) check_ranks(folder, metadata, document);
  Reader reader(folder.path, document);
  return reader.nested(reader.read_all(metadata));
}

Value read_metadata_file(const Source &file, const std::string &folder, std::string_view name,
                         Document &document) {
  Reader reader(folder, document);
  const Value values = reader.read(file);
  const bool has_rival =
      os::file_info(concat(folder, name == kShared ? "__0" : "", kShared)).has_value();
  if (has_rival && !reader.files_end_with_their_chunks())
    fail_two_saves("the chunks are not those that this metadata describes");
  return reader.nested(name == kShared ? reader.whole(values) : values);
}

}  // namespace tw
