// Transposition in registers.
#pragma once

#include "backend/cpu/vector.h"

namespace tw {
namespace {

// Transposes a square matrix whose rows are vectors. Shuffles within a 16-byte lane are the
// cheapest, so the sub-blocks of that width are transposed first, and then exchanged whole.
template <class S>
struct Transpose {
  using Vector = typename S::Vector;
  static constexpr int kLanes = S::kLanes;
  static constexpr int kSmall = S::kBytes < 16 ? kLanes : 16 / sizeof(typename S::Scalar);

  template <int kHalf>
  static constexpr int zipped(int lane) {
    return lane / kSmall * kSmall + kHalf * kSmall / 2 + lane % kSmall / 2 + lane % 2 * kLanes;
  }
  template <int kRun, int kHalf>
  static constexpr int exchanged(int lane) {
    return (lane & kRun ? kLanes + lane - kRun : lane) + kHalf * kRun;
  }

  TW_INLINE static void run(Vector (&square)[kLanes]) {
    TW_UNROLL
    for (int round = 1; round < kSmall; round *= 2) {
      Vector next[kLanes];
      TW_UNROLL
      for (int i = 0; i < kLanes; i += 2) {
        const int from = i / kSmall * kSmall + i % kSmall / 2;
        next[i] = S::template shuffle<zipped<0>>(square[from], square[from + kSmall / 2]);
        next[i + 1] = S::template shuffle<zipped<1>>(square[from], square[from + kSmall / 2]);
      }
      TW_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = next[i];
    }
    if constexpr (kSmall < kLanes) exchange<kSmall>(square);
  }

  template <int kRun>
  TW_INLINE static void exchange(Vector (&square)[kLanes]) {
    TW_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & kRun) continue;
      const Vector a = square[i], b = square[i + kRun];
      square[i] = S::template shuffle<exchanged<kRun, 0>>(a, b);
      square[i + kRun] = S::template shuffle<exchanged<kRun, 1>>(a, b);
    }
    if constexpr (2 * kRun < kLanes) exchange<2 * kRun>(square);
  }
};

}  // namespace
}  // namespace tw
