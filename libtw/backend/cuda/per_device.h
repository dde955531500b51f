// State that each GPU has one of.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "backend/cuda/device.h"
#include "core/lock.h"

namespace tw::cuda {

// For a `constinit` global. Its values are made on first use, and never destroyed.
template <class T>
class PerDevice {
 public:
  // `make()` returns a unique_ptr. If it throws, it runs again at the next call.
  template <class Make>
  T &get(int index, const Make &make) {
    std::atomic<T *> &slot = values_[index];
    if (T *const found = slot.load(std::memory_order_acquire)) return *found;
    const std::lock_guard lock(making_);
    if (!slot) slot = make().release();
    return *slot;
  }

  // Null if it has not been made.
  T *find(int index) const { return values_[index].load(std::memory_order_acquire); }

 private:
  ForkSafeLock making_;
  std::array<std::atomic<T *>, kMaxDevices> values_{};
};

}  // namespace tw::cuda
