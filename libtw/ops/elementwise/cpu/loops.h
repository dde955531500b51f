// The vector loops that a formula's instructions run, each over one tile.
#pragma once

#include <cstddef>

#include "backend/cpu/instruction_sets.h"
#include "ops/elementwise/functions.h"

namespace tw::elementwise {

// A loop goes through its operands in blocks of this many elements, which fill whole vectors.
inline constexpr int64_t kBlock = 64;

// Consecutive elements. If the operand repeats one element, `data` holds just one block of copies.
struct Operand {
  const std::byte *data;
  bool repeats;
};

// Computes `count` elements. `result` may be the data of an operand that has the result's dtype.
using Loop = void (*)(const Operand *operands, std::byte *result, int64_t count);

// A matrix of elements, with strides in bytes.
struct Tile {
  std::byte *data;
  int64_t row_stride, column_stride;
};

struct Loops {
  // Returns the loop of a function that computes in `dtype`.
  Loop (*of_function)(Function function, tw_dtype dtype);
  // Returns the loop that keeps the low `size` bytes of each int64.
  Loop (*of_wrapping)(int64_t size);
  // Copies elements of `size` bytes.
  void (*move)(Tile from, Tile to, int64_t rows, int64_t columns, int64_t size);
  // Computes a Rotation of dense rows of float32, whose halves have `half` elements each.
  void (*rotate)(Tile x, Tile cos, Tile sin, Tile y, int64_t rows, int64_t half);
};

struct CompiledLoops {
  template <size_t kSet>
  static const Loops &get();
};

}  // namespace tw::elementwise
