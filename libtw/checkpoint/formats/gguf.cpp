#include "checkpoint/formats/gguf.h"

#include <algorithm>
#include <bit>

#include "checkpoint/document/name_table.h"
#include "checkpoint/document/values.h"
#include "checkpoint/formats/gguf_header.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/quantized/ggml.h"
#include "checkpoint/quantized/ggml_types.h"

namespace tw {
namespace {

using quantized::find_ggml_type;
using quantized::GgmlType;

constexpr int64_t kDefaultAlignment = 32;
constexpr std::string_view kExtension = ".gguf";

// How a tensor of a known type is stored. The last dimension of a quantized one counts bytes.
View stored_layout(const GgufHeader::Entry &entry, const GgmlType &type) {
  if (type.dtype != TW_DTYPE_UNKNOWN) return c_order_view(nullptr, type.dtype, entry.shape);
  Dims shape = entry.shape;
  if (shape.empty() || shape.back() % type.block != 0) {
    fail_damaged("the rows of ", quote(entry.name), ", of shape ", shape,
                 ", are not whole blocks of ", type.name);
  }
  shape.back() = shape.back() / type.block * type.block_bytes;
  return c_order_view(nullptr, TW_UINT8, shape);
}

// A tensor of an unknown type has an unknown size, and counts as empty.
Checked end_of(const GgufHeader::Entry &entry) {
  const GgmlType *const type = find_ggml_type(entry.type);
  return Checked(entry.offset) + (type ? stored_layout(entry, *type).byte_count() : 0);
}

// Collects the tensors of a model's files.
class Reader {
 public:
  explicit Reader(Document &document)
      : document_(document), heap_(document.heap), root_(heap_.container(Kind::Dict)) {}

  int64_t tensor_count() const { return std::ssize(names_); }

  void add_file(const Source &file, const GgufHeader &header) {
    std::vector<std::pair<int64_t, int64_t>> ranges;
    int64_t end = 0;
    for (const GgufHeader::Entry &entry : header.tensors) {
      const int64_t its_end = end_of(entry).or_max();
      if (its_end > entry.offset) ranges.emplace_back(entry.offset, its_end);
      end = std::max(end, its_end);
    }
    std::ranges::sort(ranges);
    const auto overlap = [](const auto &a, const auto &b) { return b.first < a.second; };
    if (std::ranges::adjacent_find(ranges, overlap) != ranges.end())
      fail_damaged("the bytes of two of its tensors overlap");

    const int64_t alignment = alignment_of(header, file.size(), end);
    const Source data = file.from(std::min(round_up(header.size, alignment), file.size()));
    bool has_unknown_sizes = false;
    for (const GgufHeader::Entry &entry : header.tensors) {
      if (!names_.insert(entry.name).second)
        fail_damaged("it has the tensor ", quote(entry.name), " twice");
      if (entry.offset % alignment != 0)
        fail_damaged("the offset of ", quote(entry.name), " is not a multiple of ", alignment);
      heap_.assign(root_, heap_.text(Kind::String, entry.name), document_.add(leaf(entry, data)));
      has_unknown_sizes |= !find_ggml_type(entry.type);
    }
    if (!has_unknown_sizes && end < data.size())
      report_tail(data.from(std::min(round_up(end, alignment), data.size())), document_);
  }

  Value finish(Value metadata) {
    // The arrays come last, so that whoever takes only the first of the scalars gets the model's
    // settings and not its vocabulary.
    const Values entries = entries_in(metadata);
    for (const bool arrays : {false, true}) {
      for (size_t i = 0; i < entries.size(); i += 2) {
        if (entries[i + 1].is(Kind::List) != arrays) continue;
        names_.insert_numbered(entries[i].text());  // a tensor may have the same name
        heap_.assign(root_, heap_.text(Kind::String, names_[names_.size() - 1]), entries[i + 1]);
      }
    }
    return root_;
  }

 private:
  // Only the first part of a split model states the alignment. The gguf package gives the other
  // parts that alignment too, and llama.cpp gives them the default, so their sizes must tell.
  int64_t alignment_of(const GgufHeader &header, int64_t file_size, int64_t data_size) {
    if (const std::optional<int64_t> stated = header.integer("general.alignment")) {
      if (*stated < 1 || *stated > UINT32_MAX || !std::has_single_bit(uint64_t(*stated)))
        fail_damaged("its alignment, ", *stated, ", is not a power of two");
      return stated_alignment_ = *stated;
    }
    const bool fits_default =
        data_size <= file_size && file_size == round_up(header.size, kDefaultAlignment) +
                                                   round_up(data_size, kDefaultAlignment);
    return fits_default ? kDefaultAlignment : stated_alignment_;
  }

  Leaf leaf(const GgufHeader::Entry &entry, const Source &data) {
    const GgmlType *const type = find_ggml_type(entry.type);
    const bool is_plain = type && type->dtype != TW_DTYPE_UNKNOWN;
    if (!end_of(entry).at_most(data.size())) {
      if (!document_.salvage)
        fail_truncated("it ends before the tensor ", quote(entry.name), " does");
      return Leaf::unreadable(is_plain ? type->dtype : TW_FLOAT32, entry.shape, std::string(kLost),
                              TW_ERR_FORMAT);
    }
    if (!type) return quantized::of_undecoded_ggml_type(entry.shape, concat("number ", entry.type));
    View layout = stored_layout(entry, *type);
    auto storage = std::make_shared<Storage>(data.slice(entry.offset, layout.byte_count()));
    storage->require_alignment(layout.item_size());
    return {.layout = std::move(layout),
            .storage = std::move(storage),
            .scheme = is_plain ? nullptr : type->name};
  }

  Document &document_;
  pickle::Heap &heap_;
  const Value root_;
  NameTable names_;
  int64_t stated_alignment_ = kDefaultAlignment;
};

// Returns the name of part `number` of the model that `part` belongs to, with as many digits.
std::string sibling_name(std::string_view name, const ShardName &part, int64_t number) {
  const size_t width = name.size() - part.before.size() - part.after.size();
  const std::string digits = std::to_string(number);
  return concat(part.before, std::string(width - std::min(width, digits.size()), '0'), digits,
                part.after);
}

Value read_split(const Source &given, const GgufHeader &given_header, int64_t count,
                 const std::string &folder, std::string_view name, Document &document) {
  const std::optional<ShardName> given_part = shard_name(name);
  if (!given_part || given_part->count != count || given_part->number < 1 ||
      given_part->number > count) {
    fail(TW_ERR_FORMAT, "this is one of the ", count,
         " parts of a split GGUF model; open it by its path, under a name like "
         "model-00001-of-00003.gguf, beside the other parts");
  }
  const std::optional<int64_t> total = given_header.integer("split.tensors.count");
  Reader reader(document);
  Value metadata;
  for (int64_t number = 1; number <= count; ++number) {
    const bool is_given = number == given_part->number;
    const std::string part = sibling_name(name, *given_part, number);
    const Source file = is_given ? given : open_indexed_file(folder, part, document);
    within_file(part, [&] {
      if (!is_gguf(file.peek(kSniffedBytes).chars())) fail_damaged("it is not a GGUF file");
      const GgufHeader header = is_given ? given_header : read_gguf_header(file, document);
      if (header.integer("split.no") != number - 1 || header.integer("split.count") != count ||
          header.integer("split.tensors.count") != total) {
        fail(TW_ERR_FORMAT, "its header says that it is not part ", number, " of the ", count,
             " parts of this model; download the parts again");
      }
      if (number == 1) metadata = header.metadata;
      reader.add_file(file, header);
    });
  }
  if (total && total != reader.tensor_count()) {
    fail(TW_ERR_FORMAT, "its parts hold ", reader.tensor_count(), " tensors instead of ", *total,
         ", so they are not of one model; download them again");
  }
  return reader.finish(metadata);
}

}  // namespace

bool is_gguf(std::string_view start) { return start.starts_with("GGUF"); }

Value read_gguf(const Source &file, const std::string &folder, std::string_view name,
                Document &document) {
  const GgufHeader header = read_gguf_header(file, document);
  // A model that was merged from parts has a count of 0.
  if (const int64_t count = header.integer("split.count").value_or(1); count > 1)
    return read_split(file, header, count, folder, name, document);
  Reader reader(document);
  reader.add_file(file, header);
  return reader.finish(header.metadata);
}

std::optional<std::string> choose_gguf_file(const Folder &folder) {
  const Names names =
      folder.where([](std::string_view name) { return name.ends_with(kExtension); });
  if (names.empty()) return std::nullopt;
  const std::optional<ShardName> first = shard_name(names[0]);
  for (const std::string &name : std::span(names).subspan(1)) {
    const std::optional<ShardName> part = shard_name(name);
    if (first && part && part->before == first->before && part->after == first->after) continue;
    fail(TW_ERR_FORMAT, "the folder holds several GGUF models or quantizations, such as ",
         quote(names[0]), " and ", quote(name), "; give the path of one");
  }
  return names[0];
}

}  // namespace tw
