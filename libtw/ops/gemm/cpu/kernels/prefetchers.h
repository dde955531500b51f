// Software prefetches that a micro-kernel issues as it runs. They are issued a few at a time, since
// a burst would fill the cache's miss queue and stall the loads that feed the FMA units.
#pragma once

#include "backend/cpu/vector.h"
#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm {
namespace {

// Prefetches a tile's share of the next block of B, in each of the tile's panels.
template <int kPanels>
class PanelFetcher {
 public:
  TW_INLINE PanelFetcher(const Strip &strip, const std::byte *b, int64_t bytes_per_turn)
      : panel_stride_(strip.b_panel_stride),
        bytes_per_turn_(bytes_per_turn),
        next_(reinterpret_cast<uintptr_t>(b) + strip.next_b_offset),
        due_(next_) {}

  TW_INLINE void take_turn() {
    due_ += bytes_per_turn_;
    // Without this barrier, each unrolled iteration would keep its own `due_` in a register.
    asm("" : "+r"(due_));
    for (; next_ < due_; next_ += 2 * kCacheLine) {
      TW_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        prefetch(reinterpret_cast<const void *>(next_), panel * panel_stride_);
        prefetch(reinterpret_cast<const void *>(next_), panel * panel_stride_ + kCacheLine);
      }
    }
  }

 private:
  const int64_t panel_stride_, bytes_per_turn_;
  uintptr_t next_, due_;
};

// Prefetches the next strip's rows of A and C, spreading the work over all the tiles of a strip.
class RowFetcher {
 public:
  TW_INLINE explicit RowFetcher(const Strip &strip)
      : lines_(lines_of(strip.next_a.bytes > strip.next_c.bytes ? strip.next_a : strip.next_c)) {}

  TW_INLINE bool is_idle() const { return lines_ == 0; }

  // `work` is the depth times the columns that have been multiplied since the last turn.
  template <int kRows>
  TW_INLINE void take_turn(const Strip &strip, int64_t work) {
    for (credit_ += work * lines_; credit_ > 0; credit_ -= strip.depth * strip.columns)
        [[unlikely]] {
      fetch<kRows>(strip.next_a);
      fetch<kRows>(strip.next_c);
      ++line_;
    }
  }

 private:
  // An unaligned row may span one more cache line.
  TW_INLINE static int64_t lines_of(const RowsAhead &ahead) {
    return ahead.bytes ? (ahead.bytes + 2 * kCacheLine - 2) / kCacheLine : 0;
  }

  template <int kRows>
  TW_INLINE void fetch(const RowsAhead &ahead) const {
    if (line_ >= lines_of(ahead)) return;
    const int64_t offset = line_ * kCacheLine < ahead.bytes ? line_ * kCacheLine : ahead.bytes - 1;
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) prefetch(ahead.rows[row], offset);
  }

  int64_t lines_, line_ = 0, credit_ = 0;
};

}  // namespace
}  // namespace tw::gemm
