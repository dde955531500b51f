// A value for each GPU.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "backend/cuda/device.h"
#include "core/lock.h"

namespace tw::cuda {

// A PerDevice is a `constinit` global. Its values are made on first use, and never destroyed.
template <class T>
class PerDevice {
 public:
  // `make()` returns a unique_ptr. If `make` throws, the next call runs it again.
  template <class Make>
  T &get(int index, const Make &make) {
    std::atomic<T *> &slot = values_[index];
    if (T *const found = slot.load(std::memory_order_acquire)) return *found;
    const std::lock_guard lock(making_);
    if (!slot) slot = make().release();
    return *slot;
  }

  // Returns null if the device's value has not been made.
  T *find(int index) const { return values_[index].load(std::memory_order_acquire); }

 private:
  ForkSafeLock making_;
  std::array<std::atomic<T *>, kMaxDevices> values_{};
};

}  // namespace tw::cuda
