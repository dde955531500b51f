// The cost model that chooses between Winograd's tiles and the plain sums.
#include <algorithm>

#include "core/arithmetic.h"
#include "ops/convolution/cpu/winograd.h"
#include "ops/gemm/weights/format.h"

namespace tw::convolution {
namespace {

// Costs are in multiply-adds of a vector. A transform's cost is for one point of one vector.
constexpr double kInputCost = 6, kOutputCost = 6, kFilterCost = 4;
// Loading and storing a vector of sums in the micro-kernel.
constexpr double kSumCost = 8;
// Finding the pixels of a tile, for each of its points.
constexpr double kPixelCost = 8;
// With fewer rows than this, the micro-kernel waits for its own results.
constexpr int64_t kFewestRows = 4;

// Transformed filters of more bytes than this would come from main memory, which is slower than
// transforming them again.
constexpr int64_t kMostSharedBytes = 4 << 20;
// A block that transforms its own filters has up to this many tiles to spread that cost over.
constexpr int64_t kMostTiles = 66;
// In shallower blocks, passing the partial sums on costs more than missing the L2 cache.
constexpr int64_t kShallowest = 128, kDeepest = 256;
// A thread's scratch memory holds all input channels of a block of tiles. These limits keep it
// small enough to be kept from run to run.
constexpr int64_t kMostInputBytes = 8 << 20, kMostChannels = 8192;
constexpr int64_t kWidestVector = 16;

double real(int64_t value) { return static_cast<double>(value); }

// A dilated filter reads every so many pixels, and each of those interleaved images has its own
// tiles.
int64_t tiles_along(const Axis &axis, int64_t side) {
  return axis.dilation * ceil_div(ceil_div(axis.output, axis.dilation), side);
}

Tiling tiling_of(const Problem &problem, int64_t side, const gemm::Kernel &kernel) {
  constexpr int64_t kSize = sizeof(float);
  Tiling tiling{};
  tiling.side = side;
  tiling.down = tiles_along(problem.y, side);
  tiling.across = tiles_along(problem.x, side);
  tiling.tiles = problem.batch * problem.z.output * tiling.down * tiling.across;
  const int64_t channel_bytes = tiling.points() * kSize,
                k = problem.z.taps * round_up(problem.inputs, kernel.lanes);
  const int64_t columns = problem.groups * round_up(problem.outputs, kernel.lanes);
  tiling.shares_filters =
      tiling.tiles > kMostTiles && (Checked(channel_bytes) * k * columns).at_most(kMostSharedBytes);

  int64_t tiles = kMostTiles, depth = kDeepest;
  if (tiling.shares_filters) {
    // The transformed inputs of a block take half of the L2 cache.
    const int64_t strips = l2_cache_bytes() / 2 / (channel_bytes * k) / kernel.strip_rows;
    tiles = std::clamp<int64_t>(strips, 3, 8) * kernel.strip_rows;
  } else {
    // The transformed filters of two vectors of outputs take half of the L2 cache, if that allows a
    // deep block.
    depth = std::clamp<int64_t>(l2_cache_bytes() / 2 / (channel_bytes * 2 * kernel.lanes),
                                kShallowest, depth);
  }
  tiles = std::min(tiles, kMostInputBytes / (channel_bytes * k));
  tiling.blocks = ceil_div(tiling.tiles, tiles);
  depth -= depth % kernel.lanes;
  tiling.depth = round_up(ceil_div(problem.inputs, ceil_div(problem.inputs, depth)), kernel.lanes);
  return tiling;
}

// The cost of one group and one tap along z.
double cost_of(const Problem &problem, const Tiling &tiling, int64_t lanes) {
  const double inputs = real(ceil_div(problem.inputs, lanes));
  const double outputs = real(ceil_div(problem.outputs, lanes));
  const double sums = real(ceil_div(problem.inputs, tiling.depth)) * kSumCost;
  const double products = real(std::max(tiling.tiles, kFewestRows)) * (real(problem.inputs) + sums);
  const double filters =
      real(tiling.shares_filters ? 1 : tiling.blocks) * real(problem.inputs) * kFilterCost;
  const double pixels = real(tiling.tiles) * (kPixelCost + inputs * kInputCost +
                                              outputs * kOutputCost / real(problem.z.taps));
  return real(tiling.points()) * ((products + filters) * outputs + pixels);
}

}  // namespace

std::optional<Tiling> choose_tiling(const Problem &problem, const InstructionSet &set) {
  const auto fits = [](const Axis &axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation <= axis.output;
  };
  if (problem.dtype != TW_FLOAT32 || problem.is_transposed || !fits(problem.y) ||
      !fits(problem.x) || problem.inputs < 2 ||
      !(Checked(problem.z.taps) * round_up(problem.inputs, kWidestVector)).at_most(kMostChannels)) {
    return std::nullopt;
  }
  const gemm::Kernel &kernel = gemm::find_kernels(set, TW_FLOAT32, TW_FLOAT32).panels;
  const int64_t pixels = problem.batch * problem.z.output * problem.y.output * problem.x.output;
  double least =
      real(pixels) * 9 * real(problem.inputs) * real(ceil_div(problem.outputs, kernel.lanes));
  std::optional<Tiling> best;
  for (const int64_t side : {2, 4}) {
    const Tiling tiling = tiling_of(problem, side, kernel);
    const double cost = cost_of(problem, tiling, kernel.lanes);
    if (cost >= least) continue;
    least = cost;
    best = tiling;
  }
  return best;
}

}  // namespace tw::convolution
