// Where the operands and the intermediates of Winograd's method lie.
#pragma once

#include "ops/convolution/cpu/kernels.h"
#include "ops/convolution/cpu/winograd.h"
#include "ops/gemm/cpu/panels.h"

namespace tw::convolution::winograd {

using gemm::Range;

inline constexpr int64_t kSize = sizeof(float), kTaps = 9;

// An odd number of cache lines spreads the points of a tile over the cache's sets.
inline int64_t odd_lines(int64_t bytes) { return gemm::whole_lines(bytes) | gemm::kCacheLine; }

// The first output pixel of a tile.
struct Corner {
  int64_t image, z, y, x;
};

// The sizes of everything in one run. Strides and offsets are in bytes.
struct Layout {
  const gemm::Kernel &kernel;
  int64_t width, parts;          // the output channels of a task, and the tasks of a block
  int64_t steps_per_tap, steps;  // a step is a block of input channels, for one tap along z
  int64_t block_tiles;
  int64_t input_stride, filter_stride, sum_stride;  // from one point to the next
  int64_t filters, sums, corners, zeros, end;       // in the scratch memory, after the inputs

  Layout(const Problem &problem, const Tiling &tiling, const InstructionSet &set, int threads)
      : kernel(gemm::find_kernels(set, TW_FLOAT32, TW_FLOAT32).panels),
        width(kernel.panel_columns),
        steps_per_tap(ceil_div(problem.inputs, tiling.depth)),
        steps(problem.z.taps * steps_per_tap),
        block_tiles(round_up(ceil_div(tiling.tiles, tiling.blocks), kernel.strip_rows)) {
    const int64_t column_bytes = tiling.points() * tiling.depth * kSize;
    const auto is_too_wide = [&] {
      const int64_t tasks = problem.groups * tiling.blocks * ceil_div(problem.outputs, width);
      return tasks < threads || 2 * width * column_bytes > l2_cache_bytes();
    };
    while (!tiling.shares_filters && width > 2 * kernel.lanes && is_too_wide()) width /= 2;
    width = std::min(width, round_up(problem.outputs, kernel.lanes));
    parts = ceil_div(problem.outputs, width);

    input_stride = odd_lines(block_tiles * tiling.depth * kSize);
    filter_stride = odd_lines(tiling.depth * width * kSize);
    sum_stride = odd_lines(block_tiles * width * kSize);
    filters = steps * tiling.points() * input_stride;
    sums = filters + (tiling.shares_filters ? 0 : tiling.points() * filter_stride);
    corners = sums + tiling.points() * sum_stride;
    zeros = corners + gemm::whole_lines(block_tiles * int64_t{sizeof(Corner)});
    end = zeros + problem.inputs * kSize;
  }
};

// What all threads of a run share.
struct Job {
  const Problem &problem;
  const Tiling &tiling;
  const Operands &operands;
  const Transforms &transforms;
  const Layout layout;

  Range columns_of(int64_t part) const {
    return {part * layout.width, std::min((part + 1) * layout.width, problem.outputs)};
  }
  Range channels_of(int64_t step) const {
    const int64_t first = step % layout.steps_per_tap * tiling.depth;
    return {first, std::min(first + tiling.depth, problem.inputs)};
  }

  FilterBlock filters_of(int64_t group, int64_t part, int64_t step) const {
    const gemm::Kernel &kernel = layout.kernel;
    const Range columns = columns_of(part), channels = channels_of(step);
    const int64_t k = problem.z.taps * kTaps * problem.inputs;
    const int64_t within = columns.begin % kernel.panel_columns, panel = columns.begin - within;
    const int64_t row_stride =
        std::min(kernel.panel_columns, round_up(problem.outputs - panel, kernel.lanes)) * kSize;
    const int64_t row = step / layout.steps_per_tap * kTaps * problem.inputs + channels.begin;
    return {operands.filters + group * gemm::packed_bytes(kernel, kSize, k, problem.outputs) +
                (panel * k + within) * kSize + row * row_stride,
            channels.size(), round_up(columns.size(), kernel.lanes) * kSize, row_stride,
            problem.inputs * row_stride};
  }

  std::byte *shared_filters(int64_t group, int64_t part, int64_t step) const {
    const int64_t index = (group * layout.parts + part) * layout.steps + step;
    return operands.workspace + index * tiling.points() * layout.filter_stride;
  }
};

}  // namespace tw::convolution::winograd
