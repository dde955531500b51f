// NumPy's arrays and scalars, whose data lies in the pickle itself.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "backend/cpu/convert.h"
#include "checkpoint/pickle/literals.h"
#include "checkpoint/rules/interpreter.h"
#include "checkpoint/tensors/decode.h"
#include "checkpoint/tensors/numpy_types.h"
#include "core/text.h"

namespace tw {
namespace {

using pickle::Object;

Value opaque(const Call &call) {
  call.object.role = Object::Role::Opaque;
  return {};
}

// An array of strings, dates, objects or records stays a record.
Value not_a_tensor(const Call &call, Value dtype) {
  if (has_numeric_fields(dtype)) {
    call.document.report_loss(
        "a NumPy array of records is no tensor, and the numbers in it are left out; save each "
        "field as an array");
  }
  return opaque(call);
}

// The array is always read into memory of its own: two arrays may well share one bytes object.
std::shared_ptr<Storage> array_storage(const Call &call, Value data, ArrayType type, int64_t size) {
  const auto check_size = [size](int64_t found) {
    if (found != size) fail_damaged("a NumPy array has ", found, " bytes, but needs ", size);
  };
  const bool encoded = data.is(Kind::Latin1);
  const int64_t stored = static_cast<int64_t>(data.text_size());
  // Latin-1 text takes one or two bytes of UTF-8 for each byte of data.
  check_size(encoded ? std::clamp(size, stored / 2, stored) : stored);
  const Source source = call.heap.source_of(data);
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
  const auto dims = std::views::iota(0, stored.ndim());
  if (!data.is_bytes() || !std::ranges::is_permutation(axes, dims)) call.malformed();
  View layout = stored;
  for (int dim = 0; dim < axes.size(); ++dim) {
    layout.shape[dim] = stored.shape[static_cast<int>(axes[dim])];
    layout.strides[dim] = stored.strides[static_cast<int>(axes[dim])];
  }
  if (type.dtype == TW_DTYPE_UNKNOWN) {
    return call.document.add(Leaf::unreadable(
        type.dtype, layout.shape,
        "it is a NumPy array of a dtype that torch lacks; save it as float32 or float64"));
  }
  call.document.inflate(stored.byte_count());  // many arrays could be made of the same bytes
  return call.document.add({.layout = layout,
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

// An array's state is ([version,] shape, dtype, is_fortran, data). A subclass may put its own items
// around these fields, or pair the whole tuple with its attributes. Returns the items from the
// shape on.
Values array_fields(Interpreter &interpreter, Value state) {
  constexpr size_t kMaxItemsBefore = 8;
  const Values outer = interpreter.items(state);
  const Values inner = outer.empty() ? Values() : interpreter.items(outer[0]);
  for (const Values items : {outer, inner}) {
    for (size_t i = 0; i + 4 <= items.size() && i <= kMaxItemsBefore; ++i) {
      if (items[i].is(Kind::Tuple) && items[i + 1].is(Kind::Object) &&
          (items[i + 2].is(Kind::Bool) || items[i + 2].is(Kind::Int))) {
        return items.subspan(i);
      }
    }
  }
  return {};
}

// Makes an array with the shape and the order in `fields`, the given `type`, and `data` as its
// elements.
Value array_of_fields(const Call &call, Values fields, const ArrayType &type, Value data) {
  const std::optional<Dims> shape = call.interpreter.dims(fields[0]);
  if (!shape) call.malformed();
  return array_in_order(call, type, call.interpreter.resolve(data), *shape,
                        fields[2].integer() != 0);
}

// Whether a list of objects has a float near its start. NaN doesn't count, since pandas marks a
// missing string with NaN.
bool starts_with_numbers(Value objects) {
  constexpr size_t kMaxSearched = 64;
  const Values items = items_in(objects);
  return std::ranges::any_of(items.first(std::min(items.size(), kMaxSearched)), [](Value item) {
    return meaning(item).is(Kind::Float) && !std::isnan(meaning(item).real());
  });
}

Value reconstruct(const Call &call) {
  const Values fields = array_fields(call.interpreter, call.object.state);
  if (fields.empty()) {
    if (call.object.state.present()) {
      call.document.report_loss(
          "an array of a NumPy subclass is pickled in a way of its own, and is left out; save it "
          "as a plain array");
    }
    return opaque(call);
  }
  const ArrayType type = array_type(fields[1]);
  if (type.code.starts_with('O') && starts_with_numbers(fields[3])) {
    call.document.warn(
        "a NumPy array of objects is no tensor, though it holds numbers; save it as floats");
  }
  if (!type.is_numeric()) return not_a_tensor(call, fields[1]);
  if (items_in(call.object.state).size() != 5) call.document.set_aside(call.object.state);
  return array_of_fields(call, fields, type, fields[3]);
}

// dill and JAX pickle an array as a call with (function, arguments, state, attributes). This
// rewrites the record as NumPy would have written it.
Value reduced_array(const Call &call) {
  if (call.args.size() < 3 || !call.arg(1).is(Kind::Tuple)) call.malformed();
  Object &object = call.object;
  call.document.set_aside(call.arg(3));
  object.callable = call.arg(0);
  object.args = call.arg(1);
  object.state = call.args[2];
  return call.interpreter.apply(object, object.callable, object.args.node().items.values());
}

// A masked array's state is an array's, followed by the mask and the fill value. This rule replaces
// the state by a dict of the data, the mask and the fill value.
Value masked_array(const Call &call) {
  const Values fields = array_fields(call.interpreter, call.object.state);
  if (fields.size() < 6) return reconstruct(call);
  const ArrayType type = array_type(fields[1]);
  if (!type.is_numeric()) return not_a_tensor(call, fields[1]);
  call.object.state =
      call.heap.dict({{"data", array_of_fields(call, fields, type, fields[3])},
                      {"mask", array_of_fields(call, fields, {"b1", TW_BOOL}, fields[4])},
                      {"fill_value", fields[5]}});
  return opaque(call);
}

// Before 0.10, joblib saved each array in a file beside the pickle.
Value array_in_side_file(const Call &call) {
  const Value file = call.interpreter.lookup(call.object.state, "filename");
  if (!file.is_text()) call.malformed();
  return call.document.add(
      Leaf::unreadable(TW_DTYPE_UNKNOWN, {},
                       concat("an old joblib saved it apart, in ", quote(file.text()),
                              "; read the pickle with joblib.load, and dump it again")));
}

// From protocol 3 on, an array.array is _array_reconstructor(class, type code, format, data).
// Formats 0 and 1 are single bytes. After them, each even format is little-endian, and the next one
// is its big-endian twin.
Value packed_array(const Call &call) {
  constexpr tw_dtype kFormats[] = {TW_UINT16, TW_INT16, TW_UINT32,  TW_INT32,
                                   TW_UINT64, TW_INT64, TW_FLOAT32, TW_FLOAT64};
  const Value number = call.arg(2), data = call.arg(3);
  if (!number.is(Kind::Int) || number.integer() < 0 || !data.is(Kind::Bytes)) return {};
  const int64_t format = number.integer();
  if (format / 2 > std::ssize(kFormats)) return {};  // the remaining formats are characters
  const tw_dtype dtype = format == 0 ? TW_UINT8 : format == 1 ? TW_INT8 : kFormats[format / 2 - 1];
  const int64_t count = static_cast<int64_t>(data.text_size()) / info(dtype).size;
  return array_in_order(call, {.code = "", .dtype = dtype, .byte_swapped = format % 2 == 1}, data,
                        {count}, false);
}

// Protocol 5 has _frombuffer(data, dtype, shape, order[, axes]).
Value from_buffer(const Call &call) {
  const ArrayType type = array_type(call.arg(1));
  if (!type.is_numeric()) return not_a_tensor(call, call.arg(1));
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

// scalar(dtype, data) becomes Python's own bool, int, float or str.
Value scalar(const Call &call) {
  const ArrayType type = array_type(call.arg(0));
  const Value data = call.arg(1);
  if (!data.is_bytes() || data.text_size() >= pickle::Heap::kLongText) return opaque(call);
  if (type.code.starts_with('U')) {
    const std::optional<std::string> text = numpy_text(data.text(), type.byte_swapped);
    if (!text) call.malformed();
    return call.heap.text(Kind::String, *text);
  }
  if (std::ssize(data.text()) != info(type.dtype).size) return opaque(call);
  const Bytes bytes = copy_of(data.text());
  if (type.byte_swapped) swap_byte_order(bytes, type.dtype);
  switch (info(type.dtype).kind) {
    case DTypeKind::Bool: return Value::boolean(bytes.data[0] != std::byte{0});
    case DTypeKind::Float: return Value(converted<double>(bytes, type.dtype, TW_FLOAT64));
    case DTypeKind::Signed: return Value::of(converted<int64_t>(bytes, type.dtype, TW_INT64));
    case DTypeKind::Unsigned:
      return pickle::integer_from_bytes(std::string(bytes.chars()) + '\0', call.heap);
    default: return opaque(call);
  }
}

constexpr Rule kRules[] = {
    {"numpy.ma.core", "_mareconstruct", masked_array},
    {"numpy.ma.mrecords", "_mrreconstruct", masked_array},
    {"numpy._core.multiarray", "_reconstruct", reconstruct},
    {"numpy._core.multiarray", "scalar", scalar},
    {"numpy._core.numeric", "_frombuffer", from_buffer},
    {"numpy", "dtype", opaque},
    {"array", "_array_reconstructor", packed_array},
    {"dill._dill", "_create_array", reduced_array},
    {"jax._src.array", "_reconstruct_array", reduced_array},
    {"joblib.numpy_pickle", "*NDArrayWrapper", array_in_side_file},
    {"joblib.numpy_pickle_compat", "*NDArrayWrapper", array_in_side_file},
};

}  // namespace

std::span<const Rule> numpy_rules() { return kRules; }

}  // namespace tw
