#include "ptx/machine.h"

#include "failure.h"

namespace standin::ptx {
namespace {

std::byte *inside(std::vector<std::byte> &memory, uint64_t offset, size_t size) {
  if (offset > memory.size() || size > memory.size() - offset) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: there are ", memory.size(), " bytes");
  }
  return memory.data() + offset;
}

}  // namespace

std::byte *Warp::reach(int lane, Space space, uint64_t address, size_t size, size_t alignment) {
  if (space == Space::Generic) {
    space = Space::Global;
    for (const Space other : {Space::Shared, Space::Local}) {
      if (address >> 32 == window_of(other) >> 32) space = other;
    }
    address -= window_of(space);
  }
  try {
    if (address & ((alignment ? alignment : size) - 1)) {
      fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned");
    }
    switch (space) {
      case Space::Shared: return inside(block->shared, address - kFirstSharedAddress, size);
      case Space::Local: return inside(threads[lane].local, address, size);
      case Space::Parameter: return inside(block->parameters, address, size);
      default: return size ? block->global(address, size) : nullptr;
    }
  } catch (const Failure &failure) {
    constexpr const char *kNames[] = {"generic", "global", "shared", "local", "parameter"};
    fail(failure.code, "thread ", first_thread + lane, " accesses ", size, " bytes at ",
         kNames[static_cast<int>(space)], " address ", hex(address), ": ", failure.message);
  }
}

}  // namespace standin::ptx
