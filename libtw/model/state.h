// The values of the buffers that a program changes, from run to run.
#pragma once

#include <span>

#include "core/bytes.h"
#include "model/passes/cache_writes.h"
#include "tensor/tensor.h"

namespace tw::model {

// What all copies of a model know about one buffer.
struct BufferLayout {
  // `writes` is dropped unless the buffer starts as zeros.
  BufferLayout(const Tensor &initial, std::optional<CacheWrites> writes);

  int64_t size;  // in bytes
  std::optional<Tensor> unless_zeros;
  // A cache is a series of blocks, each with `position_bytes` for each of `capacity` positions.
  std::optional<size_t> record;  // as in CacheWrites; only a cache has one
  int64_t capacity = 1, position_bytes;
  bool is_record = false;
};

// Only the positions of a cache that runs have reached take memory, and only those are copied or
// cleared. The others are zeros.
class Buffers {
 public:
  // `layouts` outlives the Buffers and their copies.
  explicit Buffers(std::span<const BufferLayout> layouts);
  Buffers(const Buffers &other);
  Buffers &operator=(Buffers &&) = default;

  void reset();

  // Returns the memory for a run. Throws if an earlier run has left the buffers half changed.
  std::span<const Bytes> begin_run();
  void end_run();
  // Ends a run that has failed. `is_changed` says which buffers it has written to. Positions that
  // the run appended to a cache become zeros again. Any other change stays, and needs reset().
  void abandon_run(std::span<const uint8_t> is_changed);

 private:
  struct Range {
    int64_t begin, end;
  };

  // The positions of a cache that the current run writes to, or all of them if that is unknown.
  Range written(const BufferLayout &cache) const;
  void clear(size_t buffer, Range positions);
  void allocate_all();
  bool suits_huge_pages() const;

  std::span<const BufferLayout> layouts_;
  std::vector<Bytes> memory_;
  std::vector<int64_t> filled_;  // for each buffer: the positions from this one on are zeros
  bool has_huge_pages_ = false;
  bool is_torn_ = false;  // whether a run that failed has left some of its changes
};

}  // namespace tw::model
