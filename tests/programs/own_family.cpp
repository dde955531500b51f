// An operator that registers two kernels and their check, and knows nothing of products. It is
// linked with a table of just those kernels, and prints what becomes of them on each GPU.
#include "own_family.h"

#include <cstdio>

namespace tw::cuda {

Difference check_fill(Trial &trial, const KernelCode &, const Function &kernel) {
  const Twin out = trial.make(TW_INT32, {1});
  *reinterpret_cast<int32_t *>(out.host.data) = 7;
  kernel.launch_with(trial.queue(), {}, parameters::Fill{.out = out.device.data, .value = 7});
  return trial.compare(out);
}

}  // namespace tw::cuda

int main() {
  using namespace tw::cuda;
  for (int index = 0; index < driver().devices; ++index) {
    const Queue queue(Device::at(index), 0);
    const auto attempt = [](const auto &action) {
      try {
        action();
        std::puts("ok");
      } catch (const tw::Error &error) {
        std::puts(error.what());
      }
    };
    attempt([&] { check_all_kernels(queue.device()); });
    for (const KernelCode *code : kShippedKernels) attempt([&] { ready(queue, code->name); });
  }
}
