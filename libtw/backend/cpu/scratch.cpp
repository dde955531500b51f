#include "backend/cpu/scratch.h"

#include "core/arithmetic.h"
#include "core/os/os.h"

namespace tw {
namespace {

constexpr int64_t kMostKept = 16 << 20;
// Scratch memory of at least this size gets huge pages. On small pages it would map unevenly to the
// sets of the caches.
constexpr int64_t kLarge = 256 << 10;

// A thread's thread_local objects are destroyed before its exit handlers run, and such a handler
// may still call a matrix product.
thread_local constinit bool has_ended = false;
thread_local struct Kept {
  Scratch by_purpose[3];
  ~Kept() { has_ended = true; }
} kept;

}  // namespace

void Scratch::reserve(int64_t size) {
  if (memory_.size >= size) return;
  memory_ = {};
  memory_ = allocate(size < kLarge ? size : round_up(size, os::kHugePage));
}

void Scratch::trim() {
  if (memory_.size > kMostKept) memory_ = {};
}

ThreadScratch::ThreadScratch(Purpose purpose, int64_t size)
    : scratch_(has_ended ? stand_in_ : kept.by_purpose[static_cast<int>(purpose)]) {
  scratch_.reserve(size);
}

}  // namespace tw
