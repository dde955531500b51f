// safetensors: the size of a JSON header in 8 bytes, the header, and each tensor's elements in C
// order.
#include "checkpoint/formats/safetensors.h"

#include <algorithm>

#include "checkpoint/document/json.h"
#include "checkpoint/document/values.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/input/source_cursor.h"
#include "checkpoint/tensors/dtype_codes.h"
#include "core/text.h"

namespace tw {
namespace {

using Ranges = std::vector<std::pair<int64_t, int64_t>>;

Leaf tensor_of(std::string_view name, Value entry, const Source &data, Ranges &ranges,
               bool salvage) {
  const Value code = lookup(entry, "dtype");
  std::optional<Dims> shape = dims_of(lookup(entry, "shape"));
  const Dims range = dims_of(lookup(entry, "data_offsets")).value_or(Dims());
  if (!code.is_text() || !shape || range.size() != 2)
    fail_damaged("the header's entry for ", quote(name), " is malformed");
  const int64_t begin = range[0], end = range[1];
  if (begin < 0 || end < begin)
    fail_damaged("the offsets of ", quote(name), " are negative, or out of order");

  tw_dtype dtype = dtype_of_safetensors_code(code.text());
  if (dtype == TW_FLOAT4_E2M1FN_X2) {
    if (shape->empty() || shape->back() % 2 != 0) {
      dtype = TW_DTYPE_UNKNOWN;
    } else {
      shape->back() /= 2;
    }
  }
  if (end > data.size()) {
    if (salvage) return Leaf::unreadable(dtype, *shape, std::string(kLost), TW_ERR_FORMAT);
    fail_truncated("it ends before the tensor ", quote(name), " does");
  }
  if (begin < end) ranges.emplace_back(begin, end);
  if (dtype == TW_DTYPE_UNKNOWN)
    return Leaf::unreadable(dtype, *shape, concat("libtw has no dtype for ", quote(code.text())));

  View layout = c_order_view(nullptr, dtype, *shape);
  if (layout.byte_count() != end - begin) {
    fail_damaged("the tensor ", quote(name), ", ", layout, ", needs ", layout.byte_count(),
                 " bytes, but its offsets give it ", end - begin);
  }
  auto storage = std::make_shared<Storage>(data.slice(begin, end - begin));
  storage->require_alignment(layout.item_size());
  return {std::move(layout), std::move(storage)};
}

}  // namespace

bool is_safetensors(std::string_view start) {
  using namespace std::string_view_literals;
  // No header comes near 4 GiB, so the upper half of the header's size is zero.
  if (start.size() <= 8 || start.substr(4, 4) != "\0\0\0\0"sv) return false;
  const size_t first = start.find_first_not_of(" \t\r\n", 8);
  return first == start.npos || start[first] == '{';
}

Value read_safetensors(const Source &file, Document &document) {
  return read_alone(parse_placed_safetensors(file, document).value(), Holds::Unknown, document);
}

SafetensorsFile parse_safetensors(const Source &file, Document &document) {
  SourceCursor cursor(file, "its header");
  const Value header =
      decode_json(cursor.take(cursor.read<uint64_t>()), "its header", document.heap);
  const Source data = cursor.rest();

  if (!header.is(Kind::Dict)) fail_damaged("its header is no JSON object");
  const Values entries = *mapping_of(header);
  const Value root = document.heap.container(Kind::Dict);
  NameTable names;
  names.reserve(entries.size() / 2);
  Ranges ranges;
  Values notes;
  for (size_t i = 0; i < entries.size(); i += 2) {
    const std::string_view name = entries[i].text();
    if (!names.insert(name).second) fail_damaged("its header lists ", quote(name), " twice");
    if (name == "__metadata__") {
      notes = entries_in(entries[i + 1]);
    } else {
      document.heap.assign(
          root, entries[i],
          document.add(tensor_of(name, entries[i + 1], data, ranges, document.salvage)));
    }
  }

  std::ranges::sort(ranges);
  int64_t reached = 0, unused = data.size();
  for (const auto &[begin, end] : ranges) {
    if (begin < std::exchange(reached, end))
      fail_damaged("the bytes of two of its tensors overlap");
    unused -= end - begin;
  }
  if (const Source tail = data.from(reached);
      tail.size() > 0 && !document.salvage &&
      looks_like_checkpoint(tail.peek(kSniffedBytes).chars())) {
    report_tail(tail, document);
    unused -= tail.size();
  }
  if (unused > 0 && !document.salvage)
    document.warn(concat(unused, " bytes belong to no tensor, and were ignored"));
  return {root, notes};
}

}  // namespace tw
