// NumPy's .npy: a mark, a version, a header that is a Python dict, and the elements. An .npz is a
// zip of them.
#include <algorithm>
#include <charconv>

#include "checkpoint/cursor.h"
#include "checkpoint/decode.h"
#include "checkpoint/dtype_codes.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/values.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kMark = "\x93NUMPY";
constexpr int64_t kPreambleBytes = 12, kMaxHeaderBytes = 1 << 20;

// Where the header starts and ends.
std::pair<int64_t, int64_t> header_range(std::string_view start) {
  Cursor cursor(start, "an array's header");
  if (cursor.take(kMark.size()) != kMark) fail_damaged("an array doesn't start as a .npy does");
  const int version = cursor.read<uint16_t>() & 0xFF;
  if (version < 1 || version > 3)
    fail(TW_ERR_UNSUPPORTED, "an array is in version ", version,
         " of .npy, and libtw reads 1 to 3; upgrade it");
  const int64_t size = version == 1 ? cursor.read<uint16_t>() : int64_t{cursor.read<uint32_t>()};
  if (size > kMaxHeaderBytes) fail_damaged("an array's header is too large");
  return {cursor.position(), cursor.position() + size};
}

std::string_view without_space(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of(" \t\n")));
}

// The text after `key` and its colon. Names in a record dtype may look like keys, but come earlier.
std::string_view field(std::string_view header, std::string_view key) {
  for (const char *mark : {"'", "\""}) {
    const size_t found = header.rfind(concat(mark, key, mark));
    const std::string_view rest =
        found == header.npos ? "" : without_space(header.substr(found + key.size() + 2));
    if (rest.starts_with(':')) return without_space(rest.substr(1));
  }
  fail_damaged("an array's header has no ", key);
}

Dims shape_in(std::string_view text) {
  if (!text.starts_with('(')) fail_damaged("an array's shape is malformed");
  Dims shape;
  for (text = without_space(text.substr(1)); !text.starts_with(')'); text = without_space(text)) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc()) fail_damaged("an array's shape is malformed, or too large");
    shape.push_back(size);
    text.remove_prefix(end - text.data());
    if (text.starts_with('L')) text.remove_prefix(1);  // from Python 2
    if ((text = without_space(text)).starts_with(',')) text.remove_prefix(1);
  }
  return shape;
}

// An array of objects is a pickle whose state ends with a list of them. numpy.save() of a dict
// gives one with no dimensions.
Value objects_in(const Source &pickle, const Dims &shape, Document &document) {
  const Value array = meaning(read_plain_pickle(pickle, document));
  const Values state =
      array.is(Kind::Object) ? sequence_of(array.object().state).value_or(Values()) : Values();
  const std::optional<Values> items = state.empty() ? std::nullopt : sequence_of(state.back());
  return !items ? array : shape.empty() && items->size() == 1 ? items->front() : state.back();
}

// Nothing for an array that is no tensor.
Value array_of(const Source &file, Document &document) {
  const int64_t size = file.size();
  const auto [header_begin, header_end] = header_range(file.peek(kPreambleBytes).chars());
  if (header_end > size) fail_truncated("it ends inside an array's header");
  const Bytes front = file.peek(header_end);
  const std::string_view header = front.chars().substr(header_begin, header_end - header_begin);
  const Dims shape = shape_in(field(header, "shape"));
  const std::string_view order = field(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False"))
    fail_damaged("an array's order is malformed");
  std::string_view code = field(header, "descr");
  if (code.size() < 3 || (code[0] != '\'' && code[0] != '"')) return {};
  code = code.substr(1, code.find(code[0], 1) - 1);
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);

  if (code.starts_with('O'))
    return objects_in(Source(file.from(header_end).read()), shape, document);
  const tw_dtype dtype = dtype_of_numpy_code(code);
  if (dtype == TW_DTYPE_UNKNOWN) {
    // ml_dtypes' floats are saved as raw bytes, with nothing to say what they were.
    if (code.find_first_of("fcV") != 0) return {};
    return document.add(Leaf::unreadable(
        dtype, shape,
        concat("libtw has no dtype for NumPy's ", quote(code), "; save it as float32")));
  }

  const bool fortran = order.starts_with('T');
  View layout = c_order_view(nullptr, dtype, shape);
  if (fortran) {
    std::ranges::reverse(layout.shape);
    layout = {nullptr, dtype, shape, c_strides(layout.shape)};
    std::ranges::reverse(layout.strides);
  }
  const int64_t needed = layout.byte_count();
  if (needed > size - header_end) fail_truncated("it ends inside the array ", layout);
  if (needed < size - header_end)
    document.warn("bytes after an array were ignored: of several saves, only the first is read");
  auto storage = std::make_shared<Storage>(file.slice(header_end, needed));
  if (big_endian) storage = byte_swapped(storage, dtype);
  storage->require_alignment(layout.item_size());
  return document.add({std::move(layout), std::move(storage)});
}

}  // namespace

bool is_npy(std::string_view start) { return start.starts_with(kMark); }

Value read_npy(const Source &file, Document &document) {
  const Value array = array_of(file, document);
  if (!array.present())
    fail(
        TW_ERR_UNSUPPORTED,
        "it is an array of strings, dates or records, which is no tensor; read it with numpy.load");
  return array;
}

std::optional<Value> read_npz(const Archive &archive, Document &document) {
  for (size_t member = 0; member < archive.count(); ++member) {
    if (!archive.name(member).ends_with(".npy") && !archive.name(member).ends_with('/'))
      return std::nullopt;
  }
  const Value root = document.heap.container(Kind::Dict);
  for (size_t member = 0; member < archive.count(); ++member) {
    const std::string_view name = archive.name(member);
    if (name.ends_with('/')) continue;
    const Value array = with_context([&] { return quote(name); },
                                     [&] { return array_of(archive.open(member), document); });
    if (array.present()) {
      document.heap.assign(root, document.heap.text(Kind::String2, name.substr(0, name.size() - 4)),
                           array);
    } else {
      document.warn(concat(quote(name), " holds strings, dates or records, and was left out"));
    }
  }
  return root;
}

}  // namespace tw
