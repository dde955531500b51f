// Transformations from the bytes in a file to the elements of a tensor.
#pragma once

#include <functional>
#include <memory>

#include "tensor/storage.h"
#include "tw.h"

namespace tw {

// Reverses the bytes of each number, in place. A complex element is two numbers.
void swap_byte_order(const Bytes &bytes, tw_dtype dtype);

// Negates each element, or with `conjugate`, its imaginary part, in place.
void flip_signs(const Bytes &bytes, tw_dtype dtype, bool conjugate);

// Returns a storage that holds `source` with its byte order swapped, or `source` itself for a
// one-byte dtype.
std::shared_ptr<Storage> byte_swapped(std::shared_ptr<Storage> source, tw_dtype dtype);

// A storage that, when first read, copies `source` and applies `change` to the copy.
std::shared_ptr<Storage> changed_copy(std::shared_ptr<Storage> source,
                                      std::function<void(const Bytes &)> change);

}  // namespace tw
