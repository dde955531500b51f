// What instructions work on: a warp's registers, and the memory that its threads can reach.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace standin::ptx {

constexpr int kLanes = 32;
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

// An index into a warp's registers. Constants and the addresses of variables are registers too.
using Register = uint32_t;
using Values = std::array<uint64_t, kLanes>;

// What memory and registers hold before they are written. It is a NaN in every float type.
constexpr std::byte kPoisonByte{0xff};
constexpr uint64_t kPoison = ~uint64_t{0};

// The lanes of a mask, for a range-based loop.
struct LanesOf {
  Mask rest;

  LanesOf begin() const { return *this; }
  LanesOf end() const { return {0}; }
  bool operator==(const LanesOf &) const = default;
  int operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
};

enum class Space { Generic, Global, Shared, Local, Parameter };

// As on a GPU, a block's shared memory doesn't start at address 0.
constexpr uint64_t kFirstSharedAddress = 1024;

// Where a space starts among the generic addresses. No host pointer is this high.
constexpr uint64_t window_of(Space space) {
  return space <= Space::Global ? 0 : static_cast<uint64_t>(space) << 60;
}

// Returns the bytes at a device address, or throws a Failure that says why there are none.
using GlobalMemory = std::function<std::byte *(uint64_t address, size_t size)>;

struct Block {
  GlobalMemory global;
  std::vector<std::byte> parameters, shared;
};

// A cp.async that has read its source, and whose thread has not yet waited for it.
struct PendingCopy {
  std::byte *target;
  std::array<std::byte, 16> data;
  unsigned size;
  uint64_t group;
};

struct Thread {
  std::vector<std::byte> local;
  std::vector<PendingCopy> copies;
  uint64_t committed_groups = 0;
};

struct Warp {
  Values &operator[](Register index) { return registers[index]; }

  // The bytes that a lane addresses, if they are all inside one object and aligned. An `alignment`
  // of 0 stands for the size.
  std::byte *reach(int lane, Space space, uint64_t address, size_t size, size_t alignment = 0);

  Block *block;
  int first_thread;
  std::vector<Values> registers;
  std::array<Thread, kLanes> threads;
};

// An address operand: [base + offset].
struct Address {
  Space space;
  Register base;
  uint64_t offset, mask;

  uint64_t of(Warp &warp, int lane) const { return (warp[base][lane] + offset) & mask; }
  std::byte *reach(Warp &warp, int lane, size_t size) const {
    return warp.reach(lane, space, of(warp, lane), size);
  }
};

// What an instruction does, for the lanes that execute it.
using Action = std::function<void(Warp &, Mask)>;

// The action `target = function(sources...)`, in each lane by itself.
template <class Function, class... Sources>
Action lanewise(Function function, Register target, Sources... sources) {
  return [=](Warp &warp, Mask mask) {
    Values *const registers = warp.registers.data();
    for (const int lane : LanesOf{mask}) {
      registers[target][lane] = function(registers[sources][lane]...);
    }
  };
}

}  // namespace standin::ptx
