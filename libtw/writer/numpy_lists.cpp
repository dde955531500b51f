#include "writer/numpy_lists.h"

#include "checkpoint/tensors/numpy_types.h"

namespace tw {

struct NumpyLists::Array {
  char type;  // 'U', 'S' or 'O'
  bool big_endian;
  Dims shape, strides;
  const tw_value *data;
  int64_t item_size;
};

bool is_numpy_data(const tw_value &object) {
  const std::string_view type = class_of(object);
  // The reader gives a masked array a dict of tensors as its state.
  return type.starts_with("numpy.") && object.items[TW_OBJECT_STATE]->kind != TW_VALUE_DICT &&
         (type.ends_with("reconstruct") || type.ends_with("._frombuffer") ||
          type.ends_with(".scalar"));
}

const tw_value *NumpyLists::of(const tw_value &object) {
  const auto args = items_of(*object.items[TW_OBJECT_ARGS]),
             state = items_of(*object.items[TW_OBJECT_STATE]);
  const tw_value *shape, *dtype, *data;
  bool fortran;
  if (class_of(object).ends_with("._reconstruct") && state.size() == 5) {
    // The state is (version, shape, dtype, is_fortran, data).
    shape = state[1], dtype = state[2], fortran = state[3]->integer != 0, data = state[4];
  } else if (class_of(object).ends_with("._frombuffer") && args.size() == 4) {
    data = args[0], dtype = args[1], shape = args[2], fortran = text_of(*args[3]) == "F";
  } else {
    return nullptr;
  }
  // A dtype is numpy.dtype(code, ...), with the byte order second in its state.
  if (class_of(*dtype) != "numpy.dtype" || shape->count > TW_MAX_DIMS) return nullptr;
  const auto codes = items_of(*dtype->items[TW_OBJECT_ARGS]),
             details = items_of(*dtype->items[TW_OBJECT_STATE]);
  if (codes.empty() || text_of(*codes[0]).empty() || details.size() < 2) return nullptr;
  Array array{text_of(*codes[0])[0], text_of(*details[1]) == ">", {}, {}, data, 0};

  Checked count = 1, lists = 1;
  for (const tw_value *size : items_of(*shape)) {
    if (size->kind != TW_VALUE_INT || size->integer < 0) return nullptr;
    array.shape.push_back(size->integer);
    count = count * size->integer;
    lists = lists + count;
  }
  const Checked cost = lists * int64_t{2 * sizeof(tw_value)} + std::ssize(text_of(*data));
  if (!cost.at_most(bytes_left_)) return nullptr;
  bytes_left_ -= cost.value();
  if (count.value() == 0) return &arena_.make(TW_VALUE_LIST);

  array.item_size = std::ssize(text_of(*data)) / count.value();
  const bool has_objects = array.type == 'O' && data->kind == TW_VALUE_LIST &&
                           std::ssize(items_of(*data)) == count.value();
  const bool has_text = (array.type == 'U' || array.type == 'S') &&
                        (data->kind == TW_VALUE_BYTES || data->kind == TW_VALUE_BYTE_ARRAY) &&
                        array.item_size * count.value() == std::ssize(text_of(*data));
  if (!has_objects && !has_text) return nullptr;
  array.strides = c_strides(array.shape);
  // An object array's items are pickled in C order, even if the array is in Fortran order.
  for (int dim = 0; has_text && fortran && dim < array.shape.size(); ++dim)
    array.strides[dim] = dim == 0 ? 1 : array.strides[dim - 1] * array.shape[dim - 1];
  return nested(array, 0, 0);
}

const tw_value *NumpyLists::nested(const Array &array, int dim, int64_t position) {
  if (dim == array.shape.size()) return element(array, position);
  Items items;
  for (int64_t i = 0; i < array.shape[dim]; ++i) {
    items.push_back(nested(array, dim + 1, position + i * array.strides[dim]));
    if (!items.back()) return nullptr;
  }
  return &arena_.container(TW_VALUE_LIST, std::move(items));
}

// Strings are padded with zeros.
const tw_value *NumpyLists::element(const Array &array, int64_t position) {
  if (array.type == 'O') return array.data->items[position];
  const std::string_view bytes =
      text_of(*array.data).substr(position * array.item_size, array.item_size);
  if (array.type == 'S')
    return &arena_.text(std::string(bytes.substr(0, bytes.find_last_not_of('\0') + 1)),
                        TW_VALUE_BYTES);
  std::optional<std::string> text = numpy_text(bytes, array.big_endian);
  return text ? &arena_.text(std::move(*text)) : nullptr;
}

}  // namespace tw
