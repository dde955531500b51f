// torch's storages and tensors, in each of the forms that its releases have pickled them.
#include "checkpoint/decode.h"
#include "checkpoint/interpreter.h"
#include "core/text.h"

namespace tw {
namespace {

// Storages ----------------------------------------------------------------------------------------

// From "FloatStorage", "FloatTensor" and their kin. The quantized ones give their raw integers.
tw_dtype dtype_of_class(std::string_view name, std::string_view suffix) {
  constexpr std::pair<std::string_view, tw_dtype> kClasses[] = {{"Float", TW_FLOAT32},
                                                                {"Half", TW_FLOAT16},
                                                                {"BFloat16", TW_BFLOAT16},
                                                                {"Double", TW_FLOAT64},
                                                                {"Long", TW_INT64},
                                                                {"Int", TW_INT32},
                                                                {"Short", TW_INT16},
                                                                {"Char", TW_INT8},
                                                                {"Byte", TW_UINT8},
                                                                {"Bool", TW_BOOL},
                                                                {"Untyped", TW_UINT8},
                                                                {"_Untyped", TW_UINT8},
                                                                {"ComplexFloat", TW_COMPLEX64},
                                                                {"ComplexDouble", TW_COMPLEX128},
                                                                {"QInt8", TW_INT8},
                                                                {"QUInt8", TW_UINT8},
                                                                {"QInt32", TW_INT32},
                                                                {"QUInt4x2", TW_UINT8},
                                                                {"QUInt2x4", TW_UINT8}};
  if (!name.ends_with(suffix)) return TW_DTYPE_UNKNOWN;
  name.remove_suffix(suffix.size());
  for (const auto &[prefix, dtype] : kClasses) {
    if (name == prefix) return dtype;
  }
  return TW_DTYPE_UNKNOWN;
}

// The id is ("storage", class, key, device, count[, view]), and a view is (key, offset, count).
Value storage_from_id(Interpreter &interpreter, Values id) {
  const auto field = [&](size_t i) { return i < id.size() ? interpreter.resolve(id[i]) : Value(); };
  const Value type = field(1), key = field(2), count = field(4);
  if (!type.is(Kind::Global) || !(key.is_text() || key.is(Kind::Int)) || !count.is(Kind::Int)) {
    fail_damaged("a reference to a storage is malformed, or its size is too large");
  }
  const tw_dtype dtype = dtype_of_class(type.global().name, "Storage");
  Leaf leaf{c_order_view(nullptr, dtype, {count.integer()}), nullptr};
  leaf.storage = interpreter.storages.find(
      key.is_text() ? key.text() : std::string_view(std::to_string(key.integer())), dtype,
      leaf.layout.byte_count());
  if (dtype == TW_DTYPE_UNKNOWN) {
    leaf = Leaf::unreadable(
        dtype, leaf.layout.shape,
        concat("libtw doesn't know its storage type, ", quote(type.global().name)));
  } else if (const std::optional<Values> view = interpreter.sequence(field(5))) {
    if (view->size() != 3 || !(*view)[1].is(Kind::Int) || !(*view)[2].is(Kind::Int)) {
      fail_damaged("a view of a storage is malformed");
    }
    const int64_t first = (*view)[1].integer(), length = (*view)[2].integer();
    if (first < 0 || length < 0 || !(Checked(first) + length).at_most(count.integer())) {
      fail_damaged("a view of a storage reaches outside its bounds");
    }
    leaf.layout.shape[0] = length;
    leaf.offset = first * info(dtype).size;
  }
  leaf.storage->require_alignment(info(dtype).size);
  leaf.is_storage = true;
  return interpreter.document.add(std::move(leaf));
}

// Dense tensors -----------------------------------------------------------------------------------

Dims dims_of(const Call &call, Value value) {
  std::optional<Dims> dims = call.interpreter.dims(value);
  if (!dims) call.malformed();
  return std::move(*dims);
}

tw_dtype dtype_of(const Call &call, Value value) {
  if (!value.is(Kind::Global)) call.malformed();
  return dtype_named(value.global().name);
}

void check_bounds(const View &layout, int64_t offset, int64_t storage_bytes) {
  const auto refuse = [&](auto... why) {
    fail_damaged("a tensor, ", layout, " with strides ", layout.strides, " at offset ", offset,
                 ", ", why...);
  };
  if (layout.strides.size() != layout.ndim()) refuse("has the wrong number of strides");
  if (offset < 0 || std::ranges::any_of(layout.strides, [](int64_t step) { return step < 0; })) {
    refuse("has a negative offset or stride");
  }
  check_layout(layout);
  if (layout.count() == 0) return;
  if (!(Checked(offset) * layout.item_size() + extent_of(layout).end).at_most(storage_bytes)) {
    refuse("reaches outside the bounds of its storage, of ", storage_bytes, " bytes");
  }
}

// `args` start with (storage, offset, shape, strides). `dtype` is given for an untyped storage.
Leaf strided(const Call &call, Values args, std::optional<tw_dtype> dtype = std::nullopt) {
  Interpreter &interpreter = call.interpreter;
  if (args.size() < 4) call.malformed();
  const Leaf *source = interpreter.document.leaf(interpreter.resolve(args[0]));
  const Value offset = interpreter.resolve(args[1]);
  if (offset.is(Kind::BigInt)) fail_damaged("a tensor's offset is too large for 64 bits");
  if (!offset.is(Kind::Int)) call.malformed();
  const tw_dtype stored = source ? source->layout.dtype : TW_DTYPE_UNKNOWN;
  View layout{nullptr, dtype.value_or(stored), dims_of(call, args[2]), dims_of(call, args[3])};

  const auto unreadable = [&](std::string why, tw_status status = TW_ERR_UNSUPPORTED) {
    return Leaf::unreadable(layout.dtype, layout.shape, std::move(why), status);
  };
  if (!source || !source->is_storage)
    return unreadable("its storage is not in a form that libtw knows");
  if (!source->problem.empty()) return unreadable(source->problem);
  if (layout.dtype == TW_DTYPE_UNKNOWN) return unreadable("libtw doesn't know its dtype");

  const int64_t storage_bytes = source->layout.byte_count();
  check_bounds(layout, offset.integer(), storage_bytes);
  const int64_t limit = interpreter.document.limits.max_expanded_bytes;
  if (layout.byte_count() - storage_bytes > limit) {
    return unreadable(
        past_limit(concat("it expands ", storage_bytes, " bytes to ", layout.byte_count()),
                   "max_expanded_bytes", limit),
        TW_ERR_LIMIT);
  }
  if (source->offset % layout.item_size() != 0) call.malformed();

  const int64_t start = layout.count() == 0 ? 0 : offset.integer() * layout.item_size();
  Leaf leaf{std::move(layout), source->storage, source->offset + start};
  if (interpreter.storages.byte_swapped && info(stored).size == 1 && leaf.layout.item_size() > 1) {
    leaf.storage = changed_copy(leaf.storage, [type = leaf.layout.dtype](const Bytes &bytes) {
      swap_byte_order(bytes, type);
    });
  }
  leaf.storage->require_alignment(leaf.layout.item_size());
  return leaf;
}

// Applies the lazy conjugate and negative bits.
Value with_bits(const Call &call, Leaf leaf, Value metadata) {
  for (const bool conjugate : {true, false}) {
    const Value bit = call.interpreter.lookup(metadata, conjugate ? "conj" : "neg");
    if (!bit.is(Kind::Bool) || !bit.integer()) continue;
    leaf.storage =
        changed_copy(leaf.storage, [conjugate, type = leaf.layout.dtype](const Bytes &bytes) {
          flip_signs(bytes, type, conjugate);
        });
  }
  return call.interpreter.document.add(std::move(leaf));
}

// (storage, offset, shape, strides[, requires_grad, hooks[, metadata]])
Value tensor(const Call &call) { return with_bits(call, strided(call, call.args), call.arg(6)); }

// (storage, offset, shape, strides, requires_grad, hooks, dtype[, metadata])
Value untyped_tensor(const Call &call) {
  return with_bits(call, strided(call, call.args, dtype_of(call, call.arg(6))), call.arg(7));
}

// Before torch 0.2, a tensor was an instance of a class such as FloatTensor, with those four as its
// state. One with no dimensions was empty.
Value tensor_instance(const Call &call) {
  const tw_dtype dtype = dtype_of_class(call.callable.name, "Tensor");
  const std::optional<Values> state = call.interpreter.sequence(call.object.state);
  if (dtype == TW_DTYPE_UNKNOWN || !state || state->size() != 4) return {};
  Document &document = call.interpreter.document;
  if (!dims_of(call, (*state)[2]).empty()) return document.add(strided(call, *state));
  return document.add({c_order_view(nullptr, dtype, {0}), std::make_shared<Storage>(allocate(0))});
}

// Wrappers ----------------------------------------------------------------------------------------

Value first_argument(const Call &call) {
  if (call.args.empty()) call.malformed();
  return call.arg(0);
}

// An old Parameter or Variable has its data as an argument, first in its state, or as "data" there.
Value variable(const Call &call) {
  Interpreter &interpreter = call.interpreter;
  const Values state = interpreter.sequence(call.object.state).value_or(Values());
  for (const Value data : {call.arg(0), state.empty() ? Value() : interpreter.resolve(state[0]),
                           interpreter.lookup(call.object.state, "data")}) {
    if (data.is(Kind::Foreign)) return data;
  }
  return {};
}

Value unreadable(const Call &call, tw_dtype dtype, const Dims &shape, std::string why) {
  return call.interpreter.document.add(Leaf::unreadable(dtype, shape, std::move(why)));
}

Value unknown_kind(const Call &call) {
  return unreadable(call, TW_DTYPE_UNKNOWN, {},
                    concat("libtw doesn't decode what ", quote(call.callable.name),
                           " makes; save it as a plain tensor"));
}

// A subclass, or a tensor with attributes: (rebuild function, class, its arguments, attributes).
Value typed_tensor(const Call &call) {
  const std::optional<Values> args = call.interpreter.sequence(call.arg(2));
  if (!args) call.malformed();
  const Value inner = call.interpreter.apply(call.object, call.arg(0), *args);
  return inner.is(Kind::Foreign) ? inner : unknown_kind(call);
}

// From a device without storages, such as XLA: (tensor or array, dtype, device, requires_grad).
Value device_tensor(const Call &call) {
  const Leaf *data = call.interpreter.document.leaf(call.arg(0));
  const tw_dtype dtype = dtype_of(call, call.arg(1));
  if (!data) call.malformed();
  if (dtype == data->layout.dtype) return call.arg(0);
  if (dtype == TW_DTYPE_UNKNOWN || !data->problem.empty()) return unknown_kind(call);
  const Tensor source(data->layout, data->storage, data->offset);
  return call.interpreter.document.add(
      {c_order_view(nullptr, dtype, data->layout.shape), std::make_shared<Storage>([source, dtype] {
         View view = c_order_view(nullptr, dtype, source.layout().shape);
         Bytes bytes = allocate(view.byte_count());
         view.data = bytes.data;
         source.read_into(view);
         return bytes;
       })});
}

// Kinds that are listed, but not decoded ----------------------------------------------------------

// (layout, (indices, values, shape[, is_coalesced])) or (layout, (rows, columns, values, shape))
Value sparse_tensor(const Call &call) {
  Interpreter &interpreter = call.interpreter;
  const Values parts = interpreter.sequence(call.arg(1)).value_or(Values());
  if (parts.size() < 3) call.malformed();
  const size_t values_at = interpreter.sequence(parts[2]) ? 1 : 2;
  const Leaf *values = interpreter.document.leaf(interpreter.resolve(parts[values_at]));
  if (!values || parts.size() < values_at + 2) call.malformed();
  return unreadable(call, values->layout.dtype, dims_of(call, parts[values_at + 1]),
                    "it is sparse, which libtw doesn't decode; save its to_dense() instead");
}

Value quantized_tensor(const Call &call) {
  return unreadable(call, TW_FLOAT32, dims_of(call, call.arg(2)),
                    "it is quantized, which libtw doesn't decode; save its dequantize() instead");
}

Value meta_tensor(const Call &call) {
  return unreadable(call, dtype_of(call, call.arg(0)), dims_of(call, call.arg(1)),
                    "it is a meta tensor, which has a shape but no data");
}

// (class, dtype, shape, ...)
Value wrapper_subclass(const Call &call) {
  const std::string type = call.arg(0).is(Kind::Global) ? quote(call.arg(0).global().name) : "one";
  return unreadable(call, dtype_of(call, call.arg(1)), dims_of(call, call.arg(2)),
                    concat("its values are computed by a subclass, ", type,
                           ", whose code libtw doesn't run; save it as a plain tensor"));
}

// The first that matches is taken.
constexpr Rule kRules[] = {
    {"torch._utils", "_rebuild_tensor", tensor},
    {"torch._utils", "_rebuild_tensor_v2", tensor},
    {"torch._utils", "_rebuild_tensor_v3", untyped_tensor},
    {"torch._utils", "_rebuild_parameter*", first_argument},
    {"torch._utils", "_rebuild_device_tensor_from_*", device_tensor},
    {"torch._utils", "_rebuild_sparse_*", sparse_tensor},
    {"torch._utils", "_rebuild_qtensor", quantized_tensor},
    {"torch._utils", "_rebuild_meta_tensor_no_storage", meta_tensor},
    {"torch._utils", "_rebuild_wrapper_subclass", wrapper_subclass},
    {"torch._utils", "_rebuild_*", unknown_kind},
    {"torch.nested._internal.nested_tensor", "_rebuild_*", unknown_kind},
    {"torch._tensor", "_rebuild_from_type*", typed_tensor},
    {"torch.tensor", "_rebuild_from_type*", typed_tensor},
    {"torch", "*Tensor", tensor_instance},
    {"torch.cuda", "*Tensor", tensor_instance},
    {"torch.nn.parameter", "Parameter", variable},
    {"torch.autograd.variable", "Variable", variable},
    {"torch.jit._pickle", "build_*", first_argument},
    {"torch.jit._pickle", "restore_type_tag", first_argument},
};

}  // namespace

std::span<const Rule> torch_rules() { return kRules; }

Value resolve_persistent_id(Interpreter &interpreter, Value id) {
  const Values fields = interpreter.sequence(id).value_or(Values());
  if (fields.size() >= 2 && fields[0].is_text("module")) return interpreter.resolve(fields[1]);
  if (!fields.empty() && fields[0].is_text("storage")) return storage_from_id(interpreter, fields);
  fail(TW_ERR_UNSUPPORTED, "its pickle refers to outside data in a way that torch.save doesn't; ",
       "open it with the library that wrote it");
}

}  // namespace tw
