// The safetensors that torch.distributed.checkpoint writes, in which a tensor may be a slice.
#include <algorithm>
#include <map>
#include <set>

#include "checkpoint/containers/archive.h"
#include "checkpoint/containers/zip_format.h"
#include "checkpoint/document/json.h"
#include "checkpoint/document/name_table.h"
#include "checkpoint/document/values.h"
#include "checkpoint/formats/rank_files.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/pieces.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kPlaces = "DCP_SHARDING_INFO", kRankPrefix = "shard-";

// Moves the torch.save zips at the start of `file` into `values`, and returns whether safetensors
// data follows them.
bool skip_values(Source &file, std::vector<Source> &values) {
  constexpr int64_t kMostValueBytes = 16 << 20;
  const Bytes start = file.peek(kSniffedBytes);
  if (is_safetensors(start.chars())) return true;
  if (!is_zip(start.chars())) return false;

  const Bytes front = file.peek(kMostValueBytes);
  for (std::string_view rest = front.chars(); !is_safetensors(rest.substr(0, kSniffedBytes));) {
    const size_t end = is_zip(rest) ? rest.find(zip::kEnd) : rest.npos;
    if (end == rest.npos || rest.size() - end < zip::kEndSize) return false;
    // torch writes no comment after a zip's end record.
    const auto size = static_cast<int64_t>(end + zip::kEndSize);
    values.push_back(file.slice(0, size));
    file = file.from(size);
    rest.remove_prefix(end + zip::kEndSize);
  }
  return true;
}

std::vector<Dims> offsets_of(const SafetensorsFile &file, Document &document) {
  Value note;
  for (size_t i = 0; i < file.notes.size(); i += 2) {
    if (file.notes[i].is_text(kPlaces)) note = file.notes[i + 1];
  }
  if (!note.is_text()) return {};
  const Values places =
      entries_in(decode_json(note.text(), "its DCP_SHARDING_INFO", document.heap));
  std::map<std::string_view, Value> by_name;
  for (size_t i = 0; i < places.size(); i += 2) by_name[places[i].text()] = places[i + 1];

  std::vector<Dims> offsets;
  const Values entries = *mapping_of(file.tensors);
  for (size_t i = 0; i < entries.size(); i += 2) {
    const View &layout = document.leaf(entries[i + 1])->layout;
    const Value place = by_name[entries[i].text()];
    std::optional<Dims> found =
        place.present() ? dims_of(lookup(place, "saved_offsets")) : Dims::filled(layout.ndim(), 0);
    if (!found || found->size() != layout.ndim() ||
        std::ranges::any_of(*found, [](int64_t offset) { return offset < 0; })) {
      fail_damaged("its DCP_SHARDING_INFO for ", quote(entries[i].text()), " is malformed");
    }
    offsets.push_back(std::move(*found));
  }
  return offsets;
}

// Adds the file's metadata to the document, except DCP_SHARDING_INFO. A converted file that kept
// that entry would seem to hold slices.
void take_notes(const PlacedSafetensors &file, Document &document) {
  for (size_t i = 0; i < file.notes.size(); i += 2) {
    if (!file.notes[i].is_text(kPlaces))
      document.annotations.emplace_back(file.notes[i], file.notes[i + 1]);
  }
  if (!file.values.empty()) {
    document.warn(concat("values that are no tensors were saved without names, and were left out: ",
                         file.values.size()));
  }
}

// Each rank writes the same numbered parts, except those for which it has no tensor. So an absent
// part may be a loss, but need not be.
void check_names(const Names &names, Document &document) {
  const int64_t count = shard_name(names[0])->count;
  std::map<int64_t, std::set<int64_t>> parts;  // by rank
  for (const std::string &name : names) {
    const ShardName part = *shard_name(name);
    if (part.count != count) fail_two_saves(quote(names[0]), " and ", quote(name));
    parts[number_at(name, kRankPrefix.size())->number].insert(part.number);
  }
  std::vector<int64_t> ranks;
  for (const auto &[rank, its_parts] : parts) ranks.push_back(rank);
  check_consecutive(ranks, std::min<int64_t>(ranks[0], 1));
  for (const auto &[rank, its_parts] : parts) {
    if (std::ssize(its_parts) >= count) continue;
    document.report_loss(concat("shard ", rank, " has only ", its_parts.size(), " of ", count,
                                " files; unless its rank wrote no more, copy the others too"));
  }
  document.warn(
      concat("this format records neither the shapes of its tensors nor how many ranks "
             "saved them; check that there were no more ranks than ",
             ranks.size()));
}

// Adds a piece, and makes the shape large enough for it.
void add_piece(Pieces &pieces, Piece piece, std::string_view name) {
  const View &layout = piece.leaf.layout;
  if (layout.dtype != pieces.dtype || layout.ndim() != pieces.shape.size())
    fail_two_saves("the ranks differ in the shape or dtype of ", quote(name));
  for (int dim = 0; dim < layout.ndim(); ++dim) {
    const Checked end = Checked(piece.offsets[dim]) + layout.shape[dim];
    if (!end.ok()) fail_damaged("the place of ", quote(name), " is too large for 64 bits");
    pieces.shape[dim] = std::max(pieces.shape[dim], end.value());
  }
  pieces.found.push_back(std::move(piece));
}

}  // namespace

std::optional<PlacedSafetensors> parse_placed_safetensors(const Source &file, Document &document) {
  Source rest = file;
  std::vector<Source> values;
  if (!skip_values(rest, values)) return std::nullopt;
  const SafetensorsFile parsed = parse_safetensors(rest, document);
  return PlacedSafetensors{parsed, offsets_of(parsed, document), std::move(values)};
}

Value read_alone(const PlacedSafetensors &file, Holds holds, Document &document) {
  take_notes(file, document);
  if (file.offsets.empty()) return file.tensors;
  const bool shows_slices = std::ranges::any_of(
      file.offsets, [](const Dims &offsets) { return offsets != Dims::filled(offsets.size(), 0); });
  if (!shows_slices && holds == Holds::WholeTensors) return file.tensors;
  // The first rank's file looks the same as a complete file that a single process saved.
  const std::string problem =
      concat(kOnlyASlice,
             !shows_slices && holds == Holds::Unknown
                 ? ", or if one process saved it whole, open it under the name model.safetensors"
                 : "");

  // Even a tensor at offset zero may be the first slice of a larger one.
  const Value root = document.heap.container(Kind::Dict);
  const Values entries = *mapping_of(file.tensors);
  for (size_t i = 0; i < entries.size(); i += 2) {
    const View &layout = document.leaf(entries[i + 1])->layout;
    document.heap.assign(root, entries[i],
                         layout.ndim() == 0
                             ? entries[i + 1]
                             : document.add(Leaf::unreadable(layout.dtype, layout.shape, problem)));
  }
  return root;
}

bool is_rank_safetensors_name(std::string_view name) {
  const std::optional<Numbered> rank = number_at(name, kRankPrefix.size());
  return rank && rank->before == kRankPrefix && rank->after.starts_with("-model-") &&
         name.ends_with(".safetensors") && shard_name(name);
}

Value read_distributed_safetensors(const Folder &folder, Document &document) {
  const Names files = folder.where(is_rank_safetensors_name);
  check_names(files, document);
  NameTable names;
  std::vector<Pieces> tensors;
  for (const std::string &name : files) {
    const Source source = open_indexed_file(folder.path, name, document);
    const auto file = within_file(name, [&] { return parse_placed_safetensors(source, document); });
    if (!file) fail_damaged(quote(name), " is not safetensors");
    const Values entries = *mapping_of(file->tensors);
    if (file->offsets.size() != entries.size() / 2)
      fail_damaged(quote(name), " has no DCP_SHARDING_INFO to say where its slices belong");
    take_notes(*file, document);
    const int64_t rank = std::max<int64_t>(number_at(name, kRankPrefix.size())->number - 1, 0);
    for (size_t i = 0; i < entries.size(); i += 2) {
      const Leaf &leaf = *document.leaf(entries[i + 1]);
      const auto [number, added] = names.insert(entries[i].text());
      if (added) tensors.push_back({leaf.layout.dtype, Dims::filled(leaf.layout.ndim(), 0)});
      add_piece(tensors[number], {file->offsets[i / 2], leaf, rank}, names[number]);
    }
  }

  const Value root = document.heap.container(Kind::Dict);
  for (size_t i = 0; i < tensors.size(); ++i) {
    Assembly assembly = put_together(std::move(tensors[i]), document);
    // A stale rank's file may also hold tensors that no other rank has, and that can't be checked
    // against anything. So any overlap between ranks is an error.
    if (assembly.stray_rank) {
      fail_two_saves("shard ", *assembly.stray_rank + 1, " has a slice of ", quote(names[i]),
                     " that overlaps those of other ranks");
    }
    if (assembly.leaf.pieces) fail_missing_rank("no file holds a part of ", quote(names[i]));
    document.heap.assign(root, document.heap.text(Kind::String, names[i]),
                         document.add(std::move(assembly.leaf)));
  }
  return root;
}

}  // namespace tw
