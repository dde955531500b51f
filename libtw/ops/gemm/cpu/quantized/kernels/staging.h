// Stages a row of A as the records that the micro-kernels read. For integer codes, each segment is
// rounded to multiples of its largest magnitude over 127. These are plain loops, which the compiler
// vectorises.
#pragma once

#include "ops/gemm/cpu/quantized/kernels/arithmetic.h"

namespace tw::gemm::quantized {
namespace {

// As integers, magnitudes keep their order, and NaN is above all.
TW_INLINE int32_t largest_bits(const float *values, int64_t count) {
  int32_t largest = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = load_scalar<int32_t>(values + i) & 0x7FFFFFFF;
    largest = bits > largest ? bits : largest;
  }
  return largest;
}

TW_INLINE float power_of_two(int exponent) {
  return __builtin_bit_cast(float, (exponent + 127) << 23);
}

// The exponent of the power of two that brings a magnitude near 128.
TW_INLINE int excess_exponent(int32_t magnitude_bits) {
  const int exponent = (magnitude_bits >> 23) - 127 - 7;
  return exponent < -126 ? -126 : exponent;
}

TW_INLINE float row_factor(int32_t largest) {
  return largest >= 0x7F800000 ? __builtin_nanf("") : power_of_two(excess_exponent(largest));
}

// The step has two trailing zero bits, which make its product with kCounter exact. It has a floor,
// so that its reciprocal is finite.
TW_INLINE float step_of(float largest) {
  const float step = (largest > 0x1p-80f ? largest : 0x1p-80f) * (1.0f / 127);
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, step) + 2) & ~3u);
}

template <class A, int kDepth>
TW_INLINE void round_segment(const float *__restrict values, float boost, uint32_t origin,
                             float unit, RecordHeader &__restrict header,
                             int8_t *__restrict elements) {
  // A lane of 16 bits gets either the first two products of each step, or the last two.
  alignas(64) static constexpr int32_t kInLowHalf[kSegmentDepth] = {
      -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0,
      -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0};
  const float step = header.step, per_step = 1 / step;
  uint32_t sum = 0, low_sum = 0;
#pragma GCC unroll 4
  for (int i = 0; i < kDepth; ++i) {
    const uint32_t rounded =
        __builtin_bit_cast(uint32_t, values[i] * boost * per_step + kCounter) - kCounterBits;
    elements[i] = static_cast<int8_t>(rounded);
    sum += rounded;
    low_sum += rounded & kInLowHalf[i];
  }
  if constexpr (A::kPlanes == 2) {
#pragma GCC unroll 4
    for (int i = 0; i < kDepth; ++i) {
      const int8_t element = elements[i];
      elements[i] = static_cast<int8_t>(((element & 15) ^ 8) - 8);
      elements[A::kPlaneBytes + i] = static_cast<int8_t>((element >> 4) + (element >> 3 & 1));
    }
  }
  header.start = A::kIsCentered ? (-origin * low_sum & 0xFFFF) | -origin * (sum - low_sum) << 16
                                : kCounterBits - origin * sum;
  header.step = step * unit;
  header.bias = step * unit * -kCounter;
  header.sum = step * static_cast<float>(static_cast<int32_t>(sum));
}

// Each pass is short, so that the processor overlaps several segments.
template <class A, int kDepth>
float round_row(const RowStaging staging) {
  const auto header = [&](int64_t segment) TW_INLINE_LAMBDA -> RecordHeader & {
    return *reinterpret_cast<RecordHeader *>(staging.records + segment * staging.record_stride);
  };
  int32_t largest = 0;
  for (int64_t i = 0; i < staging.segments; ++i) {
    const int32_t of_segment = largest_bits(staging.row + i * kDepth, kDepth);
    header(i).step = __builtin_bit_cast(float, of_segment);
    largest = of_segment > largest ? of_segment : largest;
  }
  const float boost = power_of_two(-excess_exponent(largest));
  for (int64_t i = 0; i < staging.segments; ++i) header(i).step = step_of(header(i).step * boost);
  for (int64_t i = 0; i < staging.segments; ++i) {
    round_segment<A, kDepth>(staging.row + i * kDepth, boost, staging.origin, staging.unit,
                             header(i), reinterpret_cast<int8_t *>(&header(i) + 1));
  }
  return row_factor(largest);
}

inline float copy_row(const RowStaging staging) {
  const int32_t largest = largest_bits(staging.row, staging.segments * staging.segment_depth);
  const float boost = power_of_two(-excess_exponent(largest));
  const float *__restrict values = staging.row;
  for (int64_t i = 0; i < staging.segments; ++i, values += staging.segment_depth) {
    float *__restrict const elements = reinterpret_cast<float *>(
        staging.records + i * staging.record_stride + sizeof(RecordHeader));
    for (int64_t k = 0; k < staging.segment_depth; ++k) {
      elements[k] = values[k] * boost * staging.unit;
    }
  }
  return row_factor(largest);
}

template <class A>
float stage_row(const RowStaging &staging) {
  if constexpr (A::kIsInteger) {
    return staging.segment_depth == kUnitDepth ? round_row<A, kUnitDepth>(staging)
                                               : round_row<A, kSegmentDepth>(staging);
  } else {
    return copy_row(staging);
  }
}

}  // namespace
}  // namespace tw::gemm::quantized
