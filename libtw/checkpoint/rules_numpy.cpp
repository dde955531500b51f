// NumPy's arrays and scalars, whose data lies in the pickle itself.
#include <algorithm>
#include <cstring>

#include "checkpoint/decode.h"
#include "checkpoint/dtype_codes.h"
#include "checkpoint/interpreter.h"
#include "checkpoint/pickle/literals.h"
#include "core/convert.h"
#include "core/text.h"

namespace tw {
namespace {

using pickle::Object;

struct ArrayType {
  std::string_view code;  // such as "f4", "U9" or "O8"
  tw_dtype dtype = TW_DTYPE_UNKNOWN;
  bool byte_swapped = false;

  bool is_numeric() const {
    return dtype != TW_DTYPE_UNKNOWN || code.starts_with('f') || code.starts_with('c');
  }
};

// A dtype is the record numpy.dtype(code, ...), with the byte order second in its state. Those from
// ml_dtypes have a class for a code.
ArrayType array_type(const Call &call, Value record) {
  record = call.interpreter.resolve(record);
  if (!record.is(Kind::Object)) return {};
  const Values args = call.interpreter.sequence(record.object().args).value_or(Values());
  const Values state = call.interpreter.sequence(record.object().state).value_or(Values());
  ArrayType type;
  if (!args.empty() && args[0].is_text()) {
    type = {args[0].text(), dtype_of_numpy_code(args[0].text())};
  } else if (!args.empty() && args[0].is(Kind::Global) && args[0].global().module == "ml_dtypes") {
    type = {"f", dtype_named(args[0].global().name)};
  }
  type.byte_swapped = state.size() > 1 && state[1].is_text(">");
  return type;
}

Value opaque(const Call &call) {
  call.object.role = Object::Role::Opaque;
  return {};
}

// The array is always read into memory of its own: two arrays may well share one bytes object.
std::shared_ptr<Storage> array_storage(const Call &call, Value data, ArrayType type, int64_t size) {
  const auto check_size = [size](int64_t found) {
    if (found != size) fail_damaged("a NumPy array has ", found, " bytes, but needs ", size);
  };
  const bool encoded = data.is(Kind::Latin1);
  const int64_t stored = static_cast<int64_t>(data.text_size());
  // Each byte is encoded in one or two.
  check_size(encoded ? std::clamp(size, stored / 2, stored) : stored);
  const Source source = call.interpreter.document.heap.source_of(data);
  if (!encoded && !type.byte_swapped && !source.shares_memory())
    return std::make_shared<Storage>(source);

  return std::make_shared<Storage>(
      Source::decoded(size, [=, pickle = call.interpreter.storages.pickle] {
        pickle.verify();
        const std::optional<Bytes> bytes =
            encoded ? pickle::decode_latin1(source.read().chars()) : source.copy();
        if (!bytes) fail_damaged("a NumPy array's bytes are wrongly encoded");
        check_size(bytes->size);
        if (type.byte_swapped) swap_byte_order(*bytes, type.dtype);
        return *bytes;
      }));
}

// The data is in C order for `stored_shape`, whose dimension axes[i] is the array's dimension i.
Value array(const Call &call, const ArrayType &type, Value data, const Dims &stored_shape,
            const Dims &axes) {
  const View stored = c_order_view(nullptr, type.dtype, stored_shape);
  Dims sorted = axes;
  std::ranges::sort(sorted);
  if (!data.is_bytes() || axes.size() != stored.ndim()) call.malformed();
  View layout = stored;
  for (int dim = 0; dim < axes.size(); ++dim) {
    if (sorted[dim] != dim) call.malformed();
  }
  for (int dim = 0; dim < axes.size(); ++dim) {
    layout.shape[dim] = stored.shape[static_cast<int>(axes[dim])];
    layout.strides[dim] = stored.strides[static_cast<int>(axes[dim])];
  }
  Document &document = call.interpreter.document;
  if (type.dtype == TW_DTYPE_UNKNOWN) {
    return document.add(Leaf::unreadable(
        type.dtype, layout.shape,
        "it is a NumPy array of a dtype that torch lacks; save it as float32 or float64"));
  }
  document.inflate(stored.byte_count());  // many arrays could be made of the same bytes
  return document.add({.layout = layout,
                       .storage = array_storage(call, data, type, stored.byte_count()),
                       .flags = TW_TENSOR_NUMPY});
}

Value array_in_order(const Call &call, const ArrayType &type, Value data, Dims shape,
                     bool fortran) {
  Dims axes;
  for (int dim = 0; dim < shape.size(); ++dim) axes.push_back(dim);
  if (fortran) {
    std::ranges::reverse(shape);
    std::ranges::reverse(axes);
  }
  return array(call, type, data, shape, axes);
}

// The state is ([version,] shape, dtype, is_fortran, data).
Value reconstruct(const Call &call) {
  Interpreter &interpreter = call.interpreter;
  Values state = interpreter.sequence(call.object.state).value_or(Values());
  if (state.size() != 4 && state.size() != 5) return opaque(call);
  state = state.last(4);
  const ArrayType type = array_type(call, state[1]);
  if (!type.is_numeric()) return opaque(call);
  const std::optional<Dims> shape = interpreter.dims(state[0]);
  if (!shape || !(state[2].is(Kind::Bool) || state[2].is(Kind::Int))) call.malformed();
  return array_in_order(call, type, interpreter.resolve(state[3]), *shape, state[2].integer() != 0);
}

// Protocol 5 has _frombuffer(data, dtype, shape, order[, axes]).
Value from_buffer(const Call &call) {
  const ArrayType type = array_type(call, call.arg(1));
  if (!type.is_numeric()) return opaque(call);
  const std::optional<Dims> shape = call.interpreter.dims(call.arg(2));
  const std::optional<Dims> axes = call.interpreter.dims(call.arg(4));
  if (!shape) call.malformed();
  if (axes && call.arg(3).is_text("K")) return array(call, type, call.arg(0), *shape, *axes);
  return array_in_order(call, type, call.arg(0), *shape, call.arg(3).is_text("F"));
}

template <class T>
T converted(const Bytes &bytes, tw_dtype from, tw_dtype to) {
  T value;
  Converter(from, to)(bytes.data, reinterpret_cast<std::byte *>(&value), 1);
  return value;
}

Value text_scalar(const Call &call, const Bytes &utf32) {
  std::string text;
  for (int64_t at = 0; at + 4 <= utf32.size; at += 4) {
    char32_t code;
    std::memcpy(&code, utf32.data + at, sizeof code);
    if (code > 0x10FFFF) call.malformed();
    append_utf8(text, code);
  }
  text.erase(text.find_last_not_of('\0') + 1);
  return call.interpreter.document.heap.text(Kind::String, text);
}

// scalar(dtype, data) becomes Python's own bool, int, float or str.
Value scalar(const Call &call) {
  const ArrayType type = array_type(call, call.arg(0));
  const Value data = call.arg(1);
  if (!data.is_bytes() || data.text_size() >= pickle::Heap::kLongText) return opaque(call);
  const bool is_text = type.code.starts_with('U');
  if (!is_text && std::ssize(data.text()) != info(type.dtype).size) return opaque(call);
  const Bytes bytes = copy_of(data.text());
  if (type.byte_swapped) swap_byte_order(bytes, is_text ? TW_UINT32 : type.dtype);
  if (is_text) return text_scalar(call, bytes);
  switch (info(type.dtype).kind) {
    case DTypeKind::Bool: return Value::boolean(bytes.data[0] != std::byte{0});
    case DTypeKind::Float: return Value(converted<double>(bytes, type.dtype, TW_FLOAT64));
    case DTypeKind::Signed: return Value::of(converted<int64_t>(bytes, type.dtype, TW_INT64));
    case DTypeKind::Unsigned:
      return pickle::integer_from_bytes(std::string(bytes.chars()) + '\0',
                                        call.interpreter.document.heap);
    default: return opaque(call);
  }
}

Value masked_array(const Call &call) {
  call.interpreter.document.warn(
      "a masked array is no tensor, and is not listed; save its filled() instead");
  return opaque(call);
}

constexpr Rule kRules[] = {
    {"numpy.ma.core", "_mareconstruct", masked_array},
    {"numpy._core.multiarray", "_reconstruct", reconstruct},
    {"numpy._core.multiarray", "scalar", scalar},
    {"numpy._core.numeric", "_frombuffer", from_buffer},
    {"numpy", "dtype", opaque},
};

}  // namespace

std::span<const Rule> numpy_rules() { return kRules; }

}  // namespace tw
