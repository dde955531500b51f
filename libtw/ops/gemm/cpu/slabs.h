// Large products, which run as a sum of shallower ones, in the order of Goto's algorithm.
//
// The driver reads all of A again for each block of B's columns. If A is large, those reads come
// from main memory, in short runs whose stride may map them to the same few sets of each cache. So
// a slab of A, which is a range of K for a few thousand rows, is first copied into compact memory
// that stays in the L3 cache. All threads share that copy, and the driver adds its product to C.
#pragma once

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/product.h"

namespace tw::gemm {

using Driver = void(const Product &product, const InstructionSet &set, int max_threads);

// Computes the product through `driver` if slabs suit it, and returns whether it did. That choice
// and the slabs don't depend on the number of threads.
bool run_if_in_slabs(const Product &product, const InstructionSet &set, int max_threads,
                     Driver &driver);

}  // namespace tw::gemm
