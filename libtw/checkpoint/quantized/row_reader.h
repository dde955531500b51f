// Reads ranges of rows from a stored part of a quantized weight, whatever the part's strides.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "checkpoint/document/document.h"

namespace tw::quantized {

// Owns the copies that a checkpoint's RowReaders have made and not yet read to the end. It keeps
// only the latest few, so that reading a slice of every weight doesn't hold the whole model.
class PartCopies {
 public:
  struct Copy;

  void keep(std::shared_ptr<Copy> copy);
  void drop(const std::shared_ptr<Copy> &copy);

 private:
  ForkSafeLock mutex_;
  std::deque<std::shared_ptr<Copy>> copies_;
};

// If a row is contiguous in the file, a read fetches only its rows. The rows of a transposed or
// deflated part are spread over all its bytes, so the first read makes a copy in C order, which
// lasts until each row has been read. Copies of a RowReader share their state, and are thread-safe.
class RowReader {
 public:
  // The part's elements in C order are `rows` rows of equal length. The part is not empty.
  RowReader(const Leaf &part, int64_t rows, std::shared_ptr<PartCopies> copies);

  int64_t columns() const;
  int64_t row_bytes() const;

  // The bytes may be misaligned.
  Bytes bytes(int64_t first, int64_t count) const;
  std::vector<float> floats(int64_t first, int64_t count) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Returns `part` with its last two dimensions swapped.
Leaf transposed(Leaf part);

}  // namespace tw::quantized
