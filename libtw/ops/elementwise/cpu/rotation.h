// Rotary position embedding, which turns each pair of elements that are half a row apart.
#pragma once

#include "backend/cpu/cpu.h"
#include "core/view.h"

namespace tw::elementwise {

// For the halves a and b of each row of x, that row of y is (a, b) * cos + (-b, a) * sin.
class Rotation {
 public:
  // The views are float32, with one shape of four dimensions that has elements. Their rows are
  // dense and of an even length. `y` overlaps no input. The views must outlive the
  // Rotation, and their `data` may change between runs.
  Rotation(const View &x, const View &cos, const View &sin, const View &y);

  void run(const Cpu &cpu) const;

 private:
  static constexpr int kViews = 4;

  // One of the three loops over the rows. The strides are in bytes.
  struct Level {
    int64_t size, strides[kViews];
  };

  void run_rows(int64_t begin, int64_t end, const InstructionSet &set) const;

  const View *views_[kViews];
  Level levels_[3];  // from the innermost
  int64_t length_;
};

}  // namespace tw::elementwise
