// Devices and their primary contexts, which are the only contexts.
#pragma once

#include <deque>
#include <optional>

#include "driver/entry.h"

namespace standin {

constexpr size_t kDefaultSharedBytes = 48 << 10;

struct Context {
  int device, capability;
  int retains = 0;
  size_t used_bytes = 0;
  std::optional<Failure> fault = {};

  size_t most_shared_bytes() const;
  // Once a kernel has failed, so does every later call in its context.
  void check() const {
    if (fault) throw *fault;
  }
};

std::deque<Context> &contexts();
Context &context_of(CUdevice device);
Context &current_context();

inline CUcontext handle_of(Context &context) { return reinterpret_cast<CUcontext>(&context); }

}  // namespace standin
