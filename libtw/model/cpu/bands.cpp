// The kernels of primitives/bands.h.
#include "model/graph/primitives/bands.h"

#include "backend/cpu/tiled_copy.h"
#include "model/cpu/kernel.h"

namespace tw::model::cpu {
namespace {

constexpr int64_t kBytesPerTask = 128 << 10;

int64_t &position_in(const View &start) { return *reinterpret_cast<int64_t *>(start.data); }

// The layout of one band of `whole`.
View band_of(View whole, int dim) {
  whole.shape[dim] = kBandSize;
  return whole;
}

std::byte *band_data(const View &whole, int dim, const View &start) {
  return whole.data + position_in(start) * whole.strides[dim] * whole.item_size();
}

void plan_start(const BandStart &, Step &step) {
  step.run([&start = step.output()](const Cpu &) { position_in(start) = 0; });
  step.open_loop();
}

void plan_band(const Band &op, Step &step) {
  const View &start = step.input(0), &x = step.input(1), &y = step.output(order_of(x));
  if (y.count() == 0) return;
  step.run([&, loops = TiledCopy(band_of(x, op.dim), y, kBytesPerTask)](const Cpu &cpu) {
    loops.run(band_data(x, op.dim, start), y.data, cpu.threads);
  });
}

void plan_join(const JoinBands &op, Step &step) {
  const View &start = step.input(0), &band = step.input(1), &y = step.output(order_of(band));
  Work body = step.close_loop();
  if (y.count() == 0) return;
  step.run([&, body = std::move(body),
            loops = TiledCopy(band, band_of(y, op.dim), kBytesPerTask)](const Cpu &cpu) {
    const int64_t length = y.shape[op.dim];
    for (int64_t first = 0; first < length; first += kBandSize) {
      position_in(start) = std::min(first, length - kBandSize);
      body(cpu);
      loops.run(band.data, band_data(y, op.dim, start), cpu.threads);
    }
  });
}

constexpr Kernel kKernels[] = {
    planned<BandStart, plan_start>(),
    planned<Band, plan_band>(),
    planned<JoinBands, plan_join>(),
};

}  // namespace

std::span<const Kernel> band_kernels() { return kKernels; }

}  // namespace tw::model::cpu
