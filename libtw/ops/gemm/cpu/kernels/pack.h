// Copies blocks of an operand into the order in which the panel kernel reads them.
#pragma once

#include <type_traits>

#include "backend/cpu/transpose.h"
#include "ops/gemm/cpu/kernel.h"

namespace tw::gemm {
namespace {

template <size_t kSize>
using Unsigned = std::conditional_t<
    kSize == 1, uint8_t,
    std::conditional_t<kSize == 2, uint16_t, std::conditional_t<kSize == 4, uint32_t, uint64_t>>>;

// Each row of a panel has one unit for each column. A unit holds F::kBGroup consecutive elements of
// that column, with the first one in its lowest bits.
template <class F>
class Packer {
 public:
  static void pack(const std::byte *source, int64_t row_stride, int64_t column_stride, int64_t rows,
                   int64_t columns, std::byte *panel) {
    const Packer packer{source, row_stride, column_stride, rows, columns, panel};
    int64_t groups_done = rows / kGroup;
    if (column_stride == kSize) {
      packer.from_contiguous_rows();
    } else if (row_stride == kSize) {
      packer.from_contiguous_columns();
    } else {
      groups_done = 0;
    }
    for (int64_t group = groups_done; group * kGroup < rows; ++group) packer.from_elements(group);
  }

  const std::byte *source;
  int64_t row_stride, column_stride, rows, columns;
  std::byte *panel;

 private:
  static constexpr int kGroup = F::kBGroup, kLanes = F::Sums::kLanes;
  static constexpr int64_t kSize = sizeof(typename F::B), kUnitSize = kGroup * kSize;
  using Element = Unsigned<kSize>;
  using Unit = Unsigned<kUnitSize>;
  using Units = Simd<typename F::Set, Unit, kLanes>;
  static constexpr auto kFlip = static_cast<Unit>(F::kBFlip * 0x01010101u);

  TW_INLINE int64_t width() const { return (columns + kLanes - 1) / kLanes * kLanes; }
  TW_INLINE std::byte *unit_at(int64_t group, int64_t column) const {
    return panel + (group * width() + column) * kUnitSize;
  }

  TW_INLINE void from_contiguous_rows() const {
    for (int64_t group = 0; group < rows / kGroup; ++group) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        typename Units::Vector units{};
        TW_UNROLL
        for (int i = 0; i < kGroup; ++i) {
          const auto elements = Simd<typename F::Set, Element, kLanes>::load(
              source + (group * kGroup + i) * row_stride + column * kSize, columns - column);
          units |= __builtin_convertvector(elements, typename Units::Vector) << (8 * kSize * i);
        }
        Units::store(unit_at(group, column), units ^ kFlip);
      }
    }
  }

  TW_INLINE void transpose_square(int64_t group, int64_t column, int64_t groups_left,
                                  int64_t columns_left) const {
    typename Units::Vector square[kLanes];
    const std::byte *const corner = source + column * column_stride + group * kUnitSize;
    TW_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      square[i] = i < columns_left ? Units::load(corner + i * column_stride, groups_left)
                                   : typename Units::Vector{};
    }
    Transpose<Units>::run(square);
    TW_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i < groups_left) Units::store(unit_at(group + i, column), square[i] ^ kFlip);
    }
  }

  TW_INLINE void from_contiguous_columns() const {
    const int64_t groups = rows / kGroup;
    for (int64_t column = 0; column < columns; column += kLanes) {
      int64_t group = 0;
      for (; column + kLanes <= columns && group + kLanes <= groups; group += kLanes) {
        transpose_square(group, column, kLanes, kLanes);
        // Columns are too short for the hardware prefetcher to get ahead in each of them.
        TW_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          prefetch(source, (column + kLanes + i) * column_stride + group * kUnitSize);
        }
      }
      for (; group < groups; group += kLanes) {
        transpose_square(group, column, groups - group, columns - column);
      }
    }
  }

  TW_INLINE void from_elements(int64_t group) const {
    for (int64_t column = 0; column < width(); ++column) {
      Element elements[kGroup] = {};
      for (int64_t i = 0, row = group * kGroup; i < kGroup && row < rows && column < columns;
           ++i, ++row) {
        elements[i] = load_scalar<Element>(source + row * row_stride + column * column_stride);
      }
      const Unit unit = load_scalar<Unit>(elements) ^ kFlip;
      __builtin_memcpy(unit_at(group, column), &unit, sizeof unit);
    }
  }
};

}  // namespace
}  // namespace tw::gemm
