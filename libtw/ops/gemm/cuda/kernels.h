// The kernels of one GPU: which it has, which have passed their check, and which were chosen.
#pragma once

#include <deque>
#include <map>

#include "core/lock.h"
#include "ops/gemm/cuda/heuristic.h"
#include "ops/gemm/cuda/launch.h"

namespace tw::cuda {

// Thread-safe.
class Kernels {
 public:
  static Kernels &of(const Device &device);

  explicit Kernels(const Device &device);

  // Loads and checks the kernel if this is its first use. Throws if it has failed that check, or if
  // it is due while `queue` is capturing.
  Kernel ready(const Queue &queue, const KernelInfo &info);

  // Loads and checks all kernels. If one that ships is refused, that is thrown at the end. One that
  // was added may be a candidate that tuning has left out, and so throws only when it is used.
  void warm_up();

  // Throws unless a kernel for products has this name.
  const KernelInfo &named(std::string_view name);

  // Adds `function` as a kernel that differs from `like` only in its tile. A name that is already
  // there keeps its kernel.
  void add(const Function &function, const KernelInfo &like, Tile tile);

  // The plan that was set for the problem, or else the heuristic's.
  Plan plan_for(const Problem &problem);
  // Without a plan, the heuristic decides again.
  void set_plan(const Problem &problem, std::optional<Plan> plan);

 private:
  struct Slot {
    explicit Slot(const KernelInfo &kernel) : info(kernel) {}

    KernelInfo info;
    std::optional<Function> function;
    std::optional<std::string> difference;
    std::atomic<bool> is_checked = false;  // after which nothing changes
    ForkSafeLock checking;
  };

  Slot *find(std::string_view name);
  Kernel check(Slot &slot);

  const Device &device_;
  ForkSafeLock mutex_;  // is never held through a check
  std::deque<Slot> slots_;
  std::map<std::string_view, Slot *> by_name_;
  std::map<Problem, Plan> plans_;
};

// The shipped kernel of a family that is no product. `dtype` is that of the result for a
// combination, and that of the arithmetic for a copy.
const KernelInfo &helper_kernel(Family family, tw_dtype dtype = TW_DTYPE_UNKNOWN);

}  // namespace tw::cuda
