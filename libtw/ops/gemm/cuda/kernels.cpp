#include "ops/gemm/cuda/kernels.h"

#include <vector>

#include "backend/cuda/per_device.h"
#include "core/text.h"
#include "ops/gemm/cuda/self_check.h"

namespace tw::cuda {
namespace {

constinit PerDevice<Kernels> all_kernels;

}  // namespace

Kernels &Kernels::of(const Device &device) {
  return all_kernels.get(device.index, [&] { return std::make_unique<Kernels>(device); });
}

Kernels::Kernels(const Device &device) : device_(device) {
  for (const KernelInfo &info : kShippedKernels) by_name_[info.name] = &slots_.emplace_back(info);
}

Kernels::Slot *Kernels::find(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Kernel Kernels::check(Slot &slot) {
  const KernelInfo &info = slot.info;
  if (!slot.is_checked) {
    const std::lock_guard lock(slot.checking);
    if (!slot.function) {
      slot.function.emplace(device_, info.image, info.name, info.threads, info.shared_bytes);
    }
    if (!slot.is_checked) {
      slot.difference = with_context([&] { return concat("checking ", quote(info.name)); },
                                     [&] { return find_difference({info, *slot.function}); });
    }
    slot.is_checked = true;
  }
  if (slot.difference) {
    fail(TW_ERR_DEVICE, "the kernel ", quote(info.name), " is refused on ", name_of(device_.id()),
         ", ", device_.properties.name,
         ", since it differs from the CPU in a check: ", *slot.difference);
  }
  return {info, *slot.function};
}

Kernel Kernels::ready(const Queue &queue, const KernelInfo &info) {
  Slot &slot = *find(info.name);
  if (!slot.is_checked && queue.is_capturing()) {
    fail(TW_ERR_ARGUMENT, "the first use of the kernel ", quote(info.name),
         " checks it, which can't be done while the stream is capturing a CUDA graph; call "
         "tw_cuda_warm_up(), or in Python tw.cuda.warm_up(), before the capture");
  }
  return check(slot);
}

void Kernels::warm_up() {
  std::vector<Slot *> slots;
  {
    const std::lock_guard lock(mutex_);
    for (Slot &slot : slots_) slots.push_back(&slot);
  }
  std::optional<Error> refusal;
  for (size_t i = 0; i < slots.size(); ++i) {
    try {
      check(*slots[i]);
    } catch (const Error &error) {
      if (!slots[i]->is_checked) throw;
      if (!refusal && i < kShippedKernels.size()) refusal = error;
    }
  }
  if (refusal) throw *refusal;
}

const KernelInfo &Kernels::named(std::string_view name) {
  const Slot *const slot = find(name);
  if (!slot || !is_product(slot->info.family)) {
    fail(TW_ERR_ARGUMENT, "there is no GPU kernel for products called ", quote(name));
  }
  return slot->info;
}

void Kernels::add(const Function &function, const KernelInfo &like, Tile tile) {
  constexpr int kLargestTile = 4096;
  if (std::min({tile.m, tile.n, tile.k}) < 1 || std::max({tile.m, tile.n, tile.k}) > kLargestTile) {
    fail(TW_ERR_ARGUMENT, "a tile's sizes are from 1 to ", kLargestTile, ", not ",
         Dims{tile.m, tile.n, tile.k});
  }
  const std::lock_guard lock(mutex_);
  if (by_name_.contains(function.name())) return;
  Slot &slot = slots_.emplace_back(like);
  slot.info.name = slot.function.emplace(function).name().c_str();
  slot.info.tile = tile;
  by_name_[slot.info.name] = &slot;
}

Plan Kernels::plan_for(const Problem &problem) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
  }
  return choose_plan(problem, device_.properties.multiprocessors);
}

void Kernels::set_plan(const Problem &problem, std::optional<Plan> plan) {
  const std::lock_guard lock(mutex_);
  if (plan) {
    plans_.insert_or_assign(problem, *plan);
  } else {
    plans_.erase(problem);
  }
}

const KernelInfo &helper_kernel(Family family, tw_dtype dtype) {
  for (const KernelInfo &info : kShippedKernels) {
    if (info.family != family) continue;
    if (family == Family::Indices || (family == Family::Copy ? info.sums : info.c) == dtype) {
      return info;
    }
  }
  fail(TW_ERR_INTERNAL, "the build lacks a GPU kernel for ", info(dtype).name);
}

}  // namespace tw::cuda
