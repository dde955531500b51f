// Products whose B is so narrow that it needs no blocking for the caches: tall matrices times a few
// columns, batches of small matrices, and single small ones. For these, the driver's work for each
// strip and each matrix would take longer than the arithmetic.
#pragma once

#include "backend/cpu/instruction_sets.h"
#include "ops/gemm/cpu/product.h"

namespace tw::gemm {

// With a B within these sizes, a product is direct for any number of rows and any layout of B.
inline constexpr int64_t kSmallColumns = 32, kSmallDepth = 64, kSmallElements = 1024;
// A deeper product is direct if it has at most kFewColumns columns and at least kTallRows rows.
inline constexpr int64_t kFewColumns = 8, kTallRows = 32;
// Each column of a tall column-major A is a stream for the hardware prefetcher, which follows only
// so many.
inline constexpr int64_t kMostStreams = 16;

// Computes the product if it suits the direct kernels, and returns whether it did. That choice
// doesn't depend on the number of threads. A packed B gives the same bits as in the driver.
bool run_if_direct(const Product &product, const InstructionSet &set, int max_threads);

}  // namespace tw::gemm
