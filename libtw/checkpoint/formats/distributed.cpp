// A torch.distributed.checkpoint folder. Its .metadata is a pickle that gives each tensor's shape
// and dtype, and where each chunk of it lies: a byte range of a rank's file, which is itself a
// torch.save.
#include <algorithm>
#include <map>

#include "checkpoint/cursor.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/key_text.h"
#include "checkpoint/values.h"
#include "core/copy.h"
#include "core/text.h"

namespace tw {
namespace {

struct Chunk {
  Dims offsets;
  Value content;  // absent if it is no torch.save
};

struct Entry {
  Value name, description, path;
  std::vector<Chunk> chunks{};
};

using Pieces = std::vector<std::pair<Dims, Leaf>>;

View part_of(View whole, const Dims &offsets, const Dims &shape) {
  for (int dim = 0; dim < whole.ndim(); ++dim)
    whole.data += offsets[dim] * whole.strides[dim] * whole.item_size();
  whole.shape = shape;
  return whole;
}

[[noreturn]] void fail_incomplete(Value name) {
  fail_damaged("the chunks of ", quote(name.text()), " don't fit together into its shape");
}

void assemble(const Pieces &pieces, const View &whole) {
  const Tensor mask = Tensor::empty(TW_BOOL, whole.shape);
  const View covered = mask.view();
  std::fill_n(covered.data, covered.count(), std::byte{0});
  std::byte yes{1};
  for (const auto &[offsets, piece] : pieces) {
    const Dims &shape = piece.layout.shape;
    piece.tensor().read_into(part_of(whole, offsets, shape));
    copy({&yes, TW_BOOL, shape, Dims::filled(shape.size(), 0)}, part_of(covered, offsets, shape));
  }
  if (std::ranges::count(std::span(covered.data, covered.count()), std::byte{0}) > 0) {
    fail_damaged("its chunks overlap, and leave a part of it missing");
  }
}

Value tensor_of(const Entry &entry, const Dims &shape, Document &document) {
  // The state of its properties is a tuple that starts with the dtype.
  const Value properties = lookup(entry.description, "properties");
  const Values fields = properties.is(Kind::Object)
                            ? sequence_of(properties.object().state).value_or(Values())
                            : Values();
  const Value type = fields.empty() ? lookup(properties, "dtype") : fields[0];
  const View whole = c_order_view(
      nullptr, type.is(Kind::Global) ? dtype_named(type.global().name) : TW_DTYPE_UNKNOWN, shape);
  const auto unreadable = [&](std::string why) {
    return document.add(Leaf::unreadable(whole.dtype, shape, std::move(why)));
  };

  Pieces pieces;
  int64_t covered = 0;
  for (const auto &[offsets, content] : entry.chunks) {
    if (!content.present())
      return unreadable(
          "its chunks are compressed or in safetensors, which libtw doesn't read; save it with the "
          "default writer");
    const Leaf *leaf = document.leaf(meaning(content));
    if (!leaf || leaf->layout.ndim() != shape.size() || offsets.size() != shape.size())
      fail_incomplete(entry.name);
    if (!leaf->problem.empty()) return unreadable(leaf->problem);
    if (leaf->layout.count() == 0) continue;
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (offsets[dim] < 0 || offsets[dim] > shape[dim] - leaf->layout.shape[dim])
        fail_incomplete(entry.name);
    }
    if (leaf->layout.shape == shape) return content;
    if (leaf->layout.dtype != whole.dtype) fail_incomplete(entry.name);
    covered = std::min(covered + leaf->layout.count(), whole.count());
    pieces.emplace_back(offsets, *leaf);
  }
  if (covered < whole.count()) fail_incomplete(entry.name);
  if (whole.dtype == TW_DTYPE_UNKNOWN) return unreadable("libtw doesn't know its dtype");
  return document.add(
      Leaf::computed(whole.dtype, shape, [pieces](const View &view) { assemble(pieces, view); }));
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
  std::map<std::pair<uint32_t, std::string>, Value> children_;  // absent for a value that was put
};

class Reader {
 public:
  Reader(const std::string &folder, Document &document) : folder_(folder), document_(document) {}

  void add_metadata(const Source &file) {
    const Value metadata = read_plain_pickle(file, document_);
    const std::optional<Values> described = mapping_of(lookup(metadata, "state_dict_metadata")),
                                places = mapping_of(lookup(metadata, "storage_data"));
    if (!described || !places)
      fail_damaged("its .metadata is not that of a distributed checkpoint");
    for (size_t i = 0; i < described->size(); i += 2) {
      const Value name = (*described)[i];
      if (!name.is_text()) fail_damaged("a name in its .metadata is not a string");
      if (names_.insert(name.text()).second) entries_.push_back({name, (*described)[i + 1], {}});
    }
    const Values paths = mapping_of(lookup(metadata, "planner_data")).value_or(Values());
    for (size_t i = 0; i < paths.size(); i += 2) {
      if (Entry *entry = find(paths[i])) entry->path = paths[i + 1];
    }
    for (size_t i = 0; i < places->size(); i += 2) {
      if (Entry *entry = find(lookup((*places)[i], "fqn"))) {
        entry->chunks.push_back({dims_of(lookup((*places)[i], "offset")).value_or(Dims()),
                                 content_at((*places)[i + 1])});
      }
    }
  }

  Value result() {
    Nest nest(document_);
    for (const Entry &entry : entries_) {
      const std::optional<Dims> shape = dims_of(lookup(entry.description, "size"));
      if (!shape && (entry.chunks.empty() || !entry.chunks[0].content.present())) {
        document_.warn(
            concat("the value ", quote(entry.name.text()), " can't be read, and was left out"));
        continue;
      }
      const Values path = sequence_of(entry.path).value_or(Values());
      nest.put(path.empty() ? Values(&entry.name, 1) : path,
               shape ? tensor_of(entry, *shape, document_) : entry.chunks[0].content);
    }
    return nest.root();
  }

 private:
  Entry *find(Value name) {
    const std::optional<size_t> found = name.is_text() ? names_.find(name.text()) : std::nullopt;
    return found ? &entries_[*found] : nullptr;
  }

  Value content_at(Value place) {
    const Value name = lookup(place, "relative_path"), offset = lookup(place, "offset"),
                length = lookup(place, "length");
    if (!name.is_text() || !offset.is(Kind::Int) || !length.is(Kind::Int) || offset.integer() < 0 ||
        length.integer() < 0) {
      fail_damaged("the place of a chunk in its .metadata is malformed");
    }
    if (!sequence_of(lookup(place, "transform_descriptors")).value_or(Values()).empty()) return {};
    const auto [number, added] = file_names_.insert(name.text());
    if (added) files_.push_back(open_indexed_file(folder_, name.text(), document_));
    if (is_safetensors(files_[number].peek(kSniffedBytes).chars())) return {};
    return with_context(
        [&] { return quote(name.text()); },
        [&, &file = files_[number]] {
          if (length.integer() > file.size() - offset.integer())
            fail_truncated("it ends inside a chunk");
          document_.inflate(length.integer());  // many chunks could name the same bytes
          return read_bytes(file.slice(offset.integer(), length.integer()), document_).root;
        });
  }

  const std::string &folder_;
  Document &document_;
  NameTable names_, file_names_;
  std::vector<Entry> entries_;
  std::vector<Source> files_;
};

}  // namespace

Value read_distributed(const std::vector<std::string> &metadata_files, const std::string &folder,
                       Document &document) {
  // Ranks that saved without talking to each other each wrote a file of their own.
  Reader reader(folder, document);
  for (const std::string &name : metadata_files)
    reader.add_metadata(open_indexed_file(folder, name, document));
  return reader.result();
}

}  // namespace tw
