// The instruction set, by family. Each decoder returns nothing for an opcode that isn't its own.
#pragma once

#include "ptx/statement.h"

namespace standin::ptx {

using Decoded = std::optional<Instruction>;

Decoded decode_move(Statement &statement);        // mov, selp, cvt and cvta
Decoded decode_comparison(Statement &statement);  // setp and set
Decoded decode_access(Statement &statement);      // loads, stores, atomics and cp.async
Decoded decode_collective(Statement &statement);  // barriers, shuffles and votes
Decoded decode_matrix(Statement &statement);      // ldmatrix and mma

// Many opcodes are in both of these families, so the type is taken first, and decides.
Action decode_integer(Statement &statement, Type type);
Action decode_floating(Statement &statement, Type type);

// Takes .shared, .global and so on. With none of them, the space is the generic one.
Space take_space(Statement &statement);

// Runs `action` with the host's floating-point unit in that mode.
Action with_rounding(Rounding rounding, Action action);

// What .ftz does to a float32.
inline uint64_t flush_subnormal(uint64_t bits) {
  return bits & 0x7f800000 ? bits : bits & 1u << 31;
}

// What .sat does to a float.
template <class Float>
Float clamp_to_unit(Float value) {
  return value > 1 ? 1 : value > 0 ? value : 0;
}

}  // namespace standin::ptx
