#include "checkpoint/tensors/quantized.h"

#include <algorithm>
#include <cstring>

#include "checkpoint/document/values.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/expansion.h"

namespace tw {
namespace {

constexpr QuantizedType kTypes[] = {{"QInt8Storage", "qint8", TW_INT8, 1},
                                    {"QUInt8Storage", "quint8", TW_UINT8, 1},
                                    {"QInt32Storage", "qint32", TW_INT32, 1},
                                    {"QUInt4x2Storage", "quint4x2", TW_UINT8, 2},
                                    {"QUInt2x4Storage", "quint2x4", TW_UINT8, 4}};

// Unpacks sub-byte numbers into one byte each. The first number of a stored byte is in its low
// bits.
std::shared_ptr<Storage> unpacked(const Leaf &storage, int per_byte) {
  const int64_t size = storage.layout.count() * per_byte;
  return std::make_shared<Storage>(Source::decoded(size, [packed = storage, per_byte, size] {
    const Tensor copy = packed.tensor().converted(TW_UINT8);
    const std::byte *bytes = copy.data();
    const int bits = 8 / per_byte;
    const Bytes numbers = allocate(size);
    for (int64_t i = 0; i < numbers.size; ++i) {
      numbers.data[i] =
          bytes[i / per_byte] >> (i % per_byte * bits) & static_cast<std::byte>((1 << bits) - 1);
    }
    return numbers;
  }));
}

// Makes a tensor of `count` numbers from a tensor, a list or a single number.
std::optional<Leaf> table_of(Value value, int64_t count, Document &document) {
  value = meaning(value);
  if (const Leaf *leaf = document.leaf(value)) {
    const DTypeKind kind = info(leaf->layout.dtype).kind;
    const bool fits =
        leaf->layout.count() == count && kind != DTypeKind::Complex && kind != DTypeKind::Packed;
    return fits ? std::optional(*leaf) : std::nullopt;
  }
  const Values numbers = sequence_of(value).value_or(Values(&value, 1));
  if (std::ssize(numbers) != count) return std::nullopt;
  document.heap.budget().spend(count * int64_t{sizeof(double)});
  Tensor table = Tensor::empty(TW_FLOAT64, {count});
  auto *next = reinterpret_cast<double *>(table.data());
  for (const Value number : numbers) {
    if (!number.is(Kind::Float) && !number.is(Kind::Int)) return std::nullopt;
    *next++ = number.is(Kind::Float) ? number.real() : static_cast<double>(number.integer());
  }
  return Leaf{table.layout(), table.storage()};
}

// Each expression rounds as torch's does.
void dequantize(const Tensor &stored, const Tensor &scales, const Tensor &zero_points, int axis,
                const View &result) {
  const Tensor scale_copy = scales.converted(TW_FLOAT64),
               zero_copy = zero_points.converted(TW_FLOAT64);
  const auto *scale = reinterpret_cast<const double *>(scale_copy.data());
  const auto *zero = reinterpret_cast<const double *>(zero_copy.data());
  // The integers are widened to int32 in the result's memory, and then converted in place.
  stored.read_into({result.data, TW_INT32, result.shape, result.strides});
  const int64_t count = result.count(), run = axis < 0 ? count : result.strides[axis];
  for (int64_t start = 0; start < count; start += run) {
    const int64_t channel = axis < 0 ? 0 : start / run % result.shape[axis];
    for (std::byte *at = result.data + 4 * start; at != result.data + 4 * (start + run); at += 4) {
      int32_t number;
      std::memcpy(&number, at, sizeof number);
      const float value = axis < 0
                              ? static_cast<float>(scale[0]) * static_cast<float>(number - zero[0])
                              : static_cast<float>((static_cast<float>(number) -
                                                    static_cast<float>(zero[channel])) *
                                                   scale[channel]);
      std::memcpy(at, &value, sizeof value);
    }
  }
}

}  // namespace

const QuantizedType *quantized_type(std::string_view name) {
  if (!name.starts_with('Q') && !name.starts_with('q')) return nullptr;
  const auto found = std::ranges::find_if(kTypes, [&](const QuantizedType &type) {
    return name == type.storage_class || name == type.name;
  });
  return found == std::end(kTypes) ? nullptr : found;
}

Leaf dequantized(const Leaf &storage, int64_t offset, const Dims &shape, const Dims &strides,
                 Values quantizer, Document &document) {
  const int per_element = quantized_type(storage.form)->per_element;
  const View layout{nullptr, storage.layout.dtype, shape, strides};
  const int64_t size = storage.layout.byte_count() * per_element;
  const Leaf numbers =
      per_element == 1 ? document.strided(layout, offset, storage.storage, storage.offset, size)
                       : document.strided(layout, offset, unpacked(storage, per_element), 0, size);
  if (std::optional<Leaf> refused =
          document.past_expansion_limit(c_order_view(nullptr, TW_FLOAT32, shape), 4 * size))
    return *refused;

  const bool per_channel = quantizer.size() > 3;
  if (per_channel && (!quantizer[3].is(Kind::Int) || quantizer[3].integer() < 0 ||
                      quantizer[3].integer() >= shape.size())) {
    fail_damaged("a quantized tensor's axis is out of bounds");
  }
  const int axis = per_channel ? static_cast<int>(quantizer[3].integer()) : -1;
  const int64_t channels = per_channel ? shape[axis] : 1;
  const std::optional<Leaf> scales = table_of(quantizer[1], channels, document),
                            zero_points = table_of(quantizer[2], channels, document);
  if (!scales || !zero_points)
    fail_damaged("a quantized tensor's scales or zero points don't fit its shape, ", shape);
  Leaf leaf = Leaf::computed(TW_FLOAT32, shape, [=](const View &result) {
    dequantize(numbers.tensor(), scales->tensor(), zero_points->tensor(), axis, result);
  });
  leaf.computed_implied = implied_elements(numbers);
  return leaf;
}

}  // namespace tw
