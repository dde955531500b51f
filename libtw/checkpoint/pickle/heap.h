// The memory of a decoded pickle: counted against a budget, and freed all at once, so that cycles
// and deep nesting cost nothing to tear down.
#pragma once

#include <cstdlib>
#include <deque>
#include <unordered_map>
#include <vector>

#include "checkpoint/input/limits.h"
#include "checkpoint/pickle/value.h"
#include "core/dims.h"
#include "core/lock.h"
#include "tensor/source.h"

namespace tw::pickle {

// Text that stays in the file until it is needed. Thread-safe.
class LongText {
 public:
  explicit LongText(Source where) : source(std::move(where)) {}

  // Reads and verifies the text at the first call.
  std::string_view text() const;

  const Source source;

 private:
  mutable ForkSafeLock mutex_;
  mutable Bytes bytes_;
};

class Heap {
 public:
  // Text of at least this size is probably an array's data. It stays in the file until it is
  // needed.
  static constexpr size_t kLongText = 64 << 10;

  explicit Heap(int64_t max_bytes) : budget_(max_bytes) {}

  Budget &budget() { return budget_; }
  const Budget &budget() const { return budget_; }

  // The objects and the globals, in the order that they were made.
  Values objects() const { return objects_.values(); }
  Values globals() const { return globals_.values(); }

  // Copies the text.
  Value text(Kind kind, std::string_view text);
  Value long_text(Kind kind, Source text);
  Value container(Kind kind, Values items = {});
  // The keys are not copied, and must outlive the heap.
  Value dict(std::initializer_list<std::pair<std::string_view, Value>> entries);
  Value sequence(const Dims &dims);
  Value global(std::string_view module, std::string_view name);
  Value object(Object::Form form, Value callable, Value args);

  // `values` must not lie in `array`.
  void append(Array &array, Values values);
  void append(Array &array, Value value) {
    if (array.size == array.capacity) grow(array, 1);
    array.data[array.size++] = value;
  }
  void assign(Value dict, Value key, Value value) {
    append(dict.node().items, key);
    append(dict.node().items, value);
  }
  void release(Array &array);

  // Returns the text of a value as a Source that doesn't depend on the heap. Long text is not read.
  Source source_of(Value text);

 private:
  struct LargeBlock {
    std::unique_ptr<void, decltype(&std::free)> memory{nullptr, &std::free};
    size_t size = 0;
  };

  void *take(size_t size);
  void *take_slowly(size_t size);
  // Enlarges a large block, or makes one if `memory` is null.
  void *enlarge(void *memory, size_t size);
  void grow(Array &array, size_t more);
  template <class T>
  T *node();

  Budget budget_;
  std::vector<Bytes> chunks_;
  std::deque<LongText> long_texts_;
  // Large blocks are allocated separately from the chunks, so that they can grow and be freed.
  std::unordered_map<const void *, LargeBlock> large_;
  std::byte *next_ = nullptr;
  size_t left_ = 0;
  uint32_t node_count_ = 0, text_count_ = 0;
  Array objects_, globals_;
};

}  // namespace tw::pickle
