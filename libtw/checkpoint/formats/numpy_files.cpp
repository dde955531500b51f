// NumPy's .npy: a magic string, a version, a header that is a Python dict, and the elements. An
// .npz is a zip of .npy files.
#include <algorithm>

#include "checkpoint/document/values.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/npy_header.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/quantized/config.h"
#include "checkpoint/tensors/decode.h"
#include "checkpoint/tensors/dtype_codes.h"
#include "checkpoint/tensors/numpy_types.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kMark = "\x93NUMPY", kExtension = ".npy";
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

// An object array is stored as a pickle whose state ends with the list of objects. numpy.save() of
// a dict gives such an array with no dimensions.
Value objects_in(const Source &pickle, const Dims &shape, Document &document) {
  pickle.verify();
  const Value array = meaning(read_plain_pickle(pickle, document));
  const Values state = items_in(state_of(array));
  const std::optional<Values> items = state.empty() ? std::nullopt : sequence_of(state.back());
  return !items ? array : shape.empty() && items->size() == 1 ? items->front() : state.back();
}

struct Array {
  Value value;  // absent for an array that is not a tensor
  bool loses_numbers = false;
};

Array array_of(const Source &file, Document &document) {
  const int64_t size = file.size();
  const auto [header_begin, header_end] = header_range(file.peek(kPreambleBytes).chars());
  if (header_end > size) fail_truncated("it ends inside an array's header");
  const Bytes front = file.peek(header_end);
  const NpyHeader header = parse_npy_header(front.chars().substr(header_begin));
  const Dims &shape = header.shape;
  const std::string_view code = without_byte_order(header.code);

  if (code.starts_with('O'))
    return {objects_in(document.with_random_access(file.from(header_end)), shape, document)};
  const tw_dtype dtype = dtype_of_numpy_code(code);
  if (dtype == TW_DTYPE_UNKNOWN) {
    // ml_dtypes' floats are saved as raw bytes, with nothing to say what they were.
    if (code.find_first_of("fcV") != 0) return {{}, header.has_numeric_fields};
    return {document.add(Leaf::unreadable(
        dtype, shape,
        concat("libtw has no dtype for NumPy's ", quote(code), "; save it as float32")))};
  }

  View layout = c_order_view(nullptr, dtype, shape);
  if (header.fortran_order) {
    std::ranges::reverse(layout.shape);
    layout = {nullptr, dtype, shape, c_strides(layout.shape)};
    std::ranges::reverse(layout.strides);
  }
  const int64_t needed = layout.byte_count();
  if (needed > size - header_end) fail_truncated("it ends inside the array ", layout);
  report_tail(file.from(header_end + needed), document);
  auto storage = std::make_shared<Storage>(file.slice(header_end, needed));
  if (header.code.starts_with('>')) storage = byte_swapped(storage, dtype);
  storage->require_alignment(layout.item_size());
  return {document.add({std::move(layout), std::move(storage)})};
}

// Returns the members of an .npz that are arrays. As in numpy.load, an array need not have the .npy
// extension. Returns nothing if the archive is not an .npz, as when another member is a checkpoint.
std::optional<std::vector<size_t>> arrays_in(const Archive &archive) {
  std::vector<size_t> arrays;
  bool has_extension = false;
  for (size_t member = 0; member < archive.count(); ++member) {
    const std::string_view name = archive.name(member);
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    has_extension |= name.ends_with(kExtension);
    arrays.push_back(member);
  }
  if (!arrays.empty() && !has_extension) return std::nullopt;
  bool has_checkpoint = false;
  std::erase_if(arrays, [&](size_t member) {
    if (archive.name(member).ends_with(kExtension)) return false;
    const Bytes start = archive.open(member).peek(kSniffedBytes);
    if (is_npy(start.chars())) return false;
    has_checkpoint |= looks_like_checkpoint(start.chars());
    return true;
  });
  return has_checkpoint ? std::nullopt : std::optional(arrays);
}

}  // namespace

bool is_npy(std::string_view start) { return start.starts_with(kMark); }

Value read_npy(const Source &file, Document &document) {
  const Value array = array_of(file, document).value;
  if (!array.present())
    fail(
        TW_ERR_UNSUPPORTED,
        "it is an array of strings, dates or records, which is no tensor; read it with numpy.load");
  return array;
}

std::optional<Value> read_npz(const Archive &archive, Document &document) {
  const std::optional<std::vector<size_t>> arrays = arrays_in(archive);
  if (!arrays) return std::nullopt;
  const Value root = document.heap.container(Kind::Dict);
  for (const size_t member : *arrays) {
    std::string_view name = archive.name(member);
    const Array array = within_file(name, [&] { return array_of(archive.open(member), document); });
    if (array.value.present()) {
      if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
      document.heap.assign(root, document.heap.text(Kind::String2, name), array.value);
    } else if (array.loses_numbers) {
      document.report_loss(concat(quote(name), " holds records, and the numbers in them were left ",
                                  "out; save each field as an array"));
    } else {
      document.warn(concat(quote(name), " holds strings, dates or records, and was left out"));
    }
  }
  quantized::read_scheme_record(archive, "", document);
  report_members(archive, document, [&](size_t member) {
    return std::ranges::binary_search(*arrays, member) ? MemberUse::Accounted : MemberUse::Unknown;
  });
  return root;
}

}  // namespace tw
