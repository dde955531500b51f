// What pickle.dump and joblib.dump write. joblib pickles a description in place of each NumPy
// array, and interrupts the pickle there with the array's elements.
#include <algorithm>

#include "checkpoint/document/key_text.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/rules/interpreter.h"
#include "checkpoint/tensors/numpy_types.h"

namespace tw {
namespace {

using pickle::Heap;
using pickle::Object;

// Below protocol 2, an instance is _reconstructor(its class, ...).
bool is_joblib_array(const Object &object) {
  Value type = object.callable;
  if (type.is(Kind::Global) && type.global().name == "_reconstructor" &&
      object.args.node().items.size > 0) {
    type = object.args.node().items.data[0];
  }
  return type.is(Kind::Global) && type.global().name == "NumpyArrayWrapper" &&
         current_module_name(type.global().module) == "joblib.numpy_pickle";
}

// Replaces each of joblib's array descriptions by the record that NumPy itself would have pickled.
class JoblibArrays {
 public:
  JoblibArrays(Heap &heap, const Limits &limits) : heap_(heap), limits_(limits) {}

  Value operator()(const Object &object, SourceCursor &input) {
    if (!is_joblib_array(object)) return {};
    const Value shape = lookup(object.state, "shape"), dtype = lookup(object.state, "dtype"),
                subclass = lookup(object.state, "subclass");
    const ArrayType type = array_type(dtype);
    if (type.holds_objects) {
      const pickle::Decoded array = pickle::decode(input.rest(), heap_, limits_);
      input.skip(static_cast<uint64_t>(array.size));
      has_bytes |= array.has_bytes;
      return array.root;
    }
    const std::optional<Dims> sizes = dims_of(shape);
    if (!sizes || !subclass.present()) malformed();
    if (type.item_size < 0) {
      fail(TW_ERR_UNSUPPORTED,
           "libtw doesn't know the dtype of an array, and so can't find what follows it; load the "
           "file with joblib, and save the array as float32");
    }
    Checked size = type.item_size;
    for (const int64_t each : *sizes) size = size * each;
    if (!size.ok() || std::ranges::any_of(*sizes, [](int64_t each) { return each < 0; }))
      malformed();
    // Since joblib 1.2, a byte says how much padding comes before the elements.
    if (lookup(object.state, "numpy_array_alignment_bytes").is(Kind::Int))
      input.skip(input.read<uint8_t>());

    const Value fortran = Value::boolean(lookup(object.state, "order").is_text("F"));
    if (!reconstruct_.present())
      reconstruct_ = heap_.global("numpy._core.multiarray", "_reconstruct");
    const Value array = heap_.object(Object::Form::Call, reconstruct_,
                                     tuple({subclass, heap_.sequence({0}), {Kind::Bytes, "b"}}));
    array.object().state = tuple({Value::of(1), shape, dtype, fortran, elements(input, size)});
    return array;
  }

  bool has_bytes = false;  // as Decoded::has_bytes, for the pickles of object arrays

 private:
  Value tuple(std::initializer_list<Value> items) { return heap_.container(Kind::Tuple, items); }

  Value elements(SourceCursor &input, Checked size) {
    const auto count = static_cast<uint64_t>(size.value());
    return count < Heap::kLongText ? heap_.text(Kind::Bytes, input.take(count))
                                   : heap_.long_text(Kind::Bytes, input.skip(count));
  }

  [[noreturn]] static void malformed() {
    fail_damaged("joblib's description of an array is malformed");
  }

  Heap &heap_;
  const Limits &limits_;
  Value reconstruct_;
};

}  // namespace

bool has_protocol_mark(std::string_view start) {
  return start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

// In protocols 0 and 1, the pickle of a container or an object starts with one of "(c]}".
bool is_unmarked_pickle(const Source &file, std::string_view start, const Limits &limits) {
  if (start.find_first_of("(c]}") != 0) return false;
  try {
    Heap scratch(limits.max_index_bytes);
    return pickle::decode(file, scratch, limits, JoblibArrays(scratch, limits)).root.has_node();
  } catch (const Error &error) {
    if (error.status() == TW_ERR_IO) throw;
    return error.status() == TW_ERR_LIMIT;
  }
}

Value read_plain_pickle(const Source &file, Document &document) {
  const size_t first_object = document.heap.objects().size();
  JoblibArrays arrays(document.heap, document.limits);
  const pickle::Decoded decoded = decode_pickle(file, document, std::ref(arrays));
  document.has_bytes |= arrays.has_bytes;
  Interpreter(document, {}).run(first_object);
  report_tail(file.from(decoded.size), document);
  return decoded.root;
}

}  // namespace tw
