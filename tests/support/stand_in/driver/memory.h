// Allocations. A device address is reserved but never mapped, so the host can't use it, and it is
// never given out twice. The bytes lie elsewhere.
#pragma once

#include "driver/streams.h"

namespace standin {

struct Allocation {
  uint64_t address;
  size_t size;
  Context *context;  // null for pinned host memory, which every device can reach
  // The host has asked to free it. Work that is queued may still use it.
  bool is_released = false;
  // In stream order, it is allocated and not yet freed.
  bool is_usable = false;
  std::vector<std::byte> bytes = {};  // made on first use

  bool contains(uint64_t start, size_t count) const {
    return start - address <= size && count <= size - (start - address);
  }
};

// The allocation, freed or not, that holds this address.
Allocation *allocation_at(uint64_t address);

// Memory as a device sees it at this moment. It fails where a GPU might.
class DeviceView {
 public:
  explicit DeviceView(const Context &context) : context_(&context) {}
  std::byte *operator()(uint64_t address, size_t size);

 private:
  const Context *context_;
  Allocation *last_ = nullptr;
};

}  // namespace standin
