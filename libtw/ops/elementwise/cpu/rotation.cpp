#include "ops/elementwise/cpu/rotation.h"

#include <algorithm>

#include "backend/cpu/thread_pool.h"
#include "ops/elementwise/cpu/loops.h"

namespace tw::elementwise {
namespace {

// This many elements take a few microseconds.
constexpr int64_t kElementsPerTask = 8 << 10;

}  // namespace

Rotation::Rotation(const View &x, const View &cos, const View &sin, const View &y)
    : views_{&x, &cos, &sin, &y}, length_(y.shape[3]) {
  for (int dim = 0; dim < 3; ++dim) {
    levels_[dim].size = y.shape[dim];
    for (int i = 0; i < kViews; ++i) {
      levels_[dim].strides[i] = y.shape[dim] == 1 ? 0 : views_[i]->strides[dim] * y.item_size();
    }
  }
  std::ranges::sort(levels_, {}, [](const Level &level) {
    return level.size == 1 ? INT64_MAX : level.strides[kViews - 1];
  });
}

void Rotation::run(const Cpu &cpu) const {
  const int64_t rows = levels_[0].size * levels_[1].size * levels_[2].size;
  if (cpu.threads == 1 || rows * length_ < 2 * kElementsPerTask) return run_rows(0, rows, *cpu.set);
  const int64_t each = ceil_div(kElementsPerTask, length_);
  parallel_for(ceil_div(rows, each), cpu.threads, [&](int64_t task) {
    run_rows(task * each, std::min(rows, (task + 1) * each), *cpu.set);
  });
}

void Rotation::run_rows(int64_t begin, int64_t end, const InstructionSet &set) const {
  const auto rotate = compiled_for_base<CompiledLoops>(set).rotate;
  const Level &inner = levels_[0], &middle = levels_[1], &outer = levels_[2];
  while (begin < end) {
    const int64_t line = begin / inner.size, first = begin % inner.size;
    const auto tile = [&](int i) {
      return Tile{views_[i]->data + first * inner.strides[i] +
                      line % middle.size * middle.strides[i] +
                      line / middle.size * outer.strides[i],
                  inner.strides[i], sizeof(float)};
    };
    const int64_t count = std::min(inner.size - first, end - begin);
    rotate(tile(0), tile(1), tile(2), tile(3), count, length_ / 2);
    begin += count;
  }
}

}  // namespace tw::elementwise
