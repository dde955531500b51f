#include "checkpoint/tensors/decode.h"

#include <cstring>

#include "core/dtype.h"
#include "core/error.h"

namespace tw {
namespace {

// Replaces every `step`-th number, starting at number `first`, by `change(number)`. Each number has
// `size` bytes.
template <class Change>
void change_numbers(const Bytes &bytes, int64_t size, int64_t first, int64_t step, Change change) {
  const auto run = [&]<class T>(T number) {
    for (int64_t at = first * size; at + size <= bytes.size; at += step * size) {
      std::memcpy(&number, bytes.data + at, sizeof number);
      number = static_cast<T>(change(number));
      std::memcpy(bytes.data + at, &number, sizeof number);
    }
  };
  switch (size) {
    case 1: return run(uint8_t{});
    case 2: return run(uint16_t{});
    case 4: return run(uint32_t{});
    default: return run(uint64_t{});
  }
}

}  // namespace

void swap_byte_order(const Bytes &bytes, tw_dtype dtype) {
  const int64_t size = info(info(dtype).component).size;
  if (size <= 1) return;
  change_numbers(bytes, size, 0, 1,
                 [](auto number) { return __builtin_bswap64(number) >> (64 - 8 * sizeof number); });
}

void flip_signs(const Bytes &bytes, tw_dtype dtype, bool conjugate) {
  const DTypeInfo &number = info(info(dtype).component);
  if (conjugate && info(dtype).kind != DTypeKind::Complex) return;
  if (number.kind == DTypeKind::Float && number.size > 1) {
    change_numbers(bytes, number.size, conjugate, 1 + conjugate,
                   [](auto bits) { return bits ^ uint64_t{1} << (8 * sizeof bits - 1); });
  } else if (number.kind == DTypeKind::Signed || number.kind == DTypeKind::Unsigned) {
    change_numbers(bytes, number.size, 0, 1, [](uint64_t bits) { return 0 - bits; });
  } else {
    fail(TW_ERR_UNSUPPORTED, "it is marked as negated, which ", number.name, " can't be");
  }
}

std::shared_ptr<Storage> byte_swapped(std::shared_ptr<Storage> source, tw_dtype dtype) {
  if (info(dtype).size <= 1) return source;
  return changed_copy(std::move(source),
                      [dtype](const Bytes &bytes) { swap_byte_order(bytes, dtype); });
}

std::shared_ptr<Storage> changed_copy(std::shared_ptr<Storage> source,
                                      std::function<void(const Bytes &)> change) {
  const int64_t size = source->size();
  return std::make_shared<Storage>(
      Source::decoded(size, [source = std::move(source), change = std::move(change)] {
        const Bytes copy = source->copy();
        change(copy);
        return copy;
      }));
}

}  // namespace tw
