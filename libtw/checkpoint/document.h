// A checkpoint's content, whatever its format: a graph of plain values with tensors among its
// leaves.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/limits.h"
#include "checkpoint/pickle/heap.h"
#include "core/tensor.h"

namespace tw {

using pickle::Kind;
using pickle::Value;
using pickle::Values;

// A tensor in the graph, where a Kind::Foreign value holds its number.
struct Leaf {
  View layout;
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;                 // in bytes
  std::string problem{};              // why it can't be read, if it can't
  bool is_storage = false;            // a whole storage, over which other tensors may be laid
  bool computed_from_others = false;  // no further leaf is, so that loading recurses only once
  uint8_t flags = 0;                  // TW_TENSOR_* bits
  // For a tensor that was not saved dense, as TW_TREE_PARTS describes them. A storage of quantized
  // numbers has their dtype's name as its form.
  const char *form = nullptr;
  Value parts{};

  Tensor tensor() const { return {layout, storage, offset}; }

  // A tensor that is listed, and raises when it is read.
  static Leaf unreadable(tw_dtype dtype, const Dims &shape, std::string problem,
                         tw_status status = TW_ERR_UNSUPPORTED);

  // A tensor in C order whose elements `fill` writes when they are first needed.
  static Leaf computed(tw_dtype dtype, const Dims &shape, std::function<void(const View &)> fill);
};

struct OpenSettings {
  Limits limits;
  bool map = true;
  bool salvage = false;
};

class Document {
 public:
  explicit Document(const OpenSettings &settings)
      : limits(settings.limits),
        map(settings.map),
        salvage(settings.salvage),
        heap(limits.max_index_bytes) {}

  Value add(Leaf &&leaf);

  // Null if the value is no tensor. Leaves never move.
  const Leaf *leaf(Value value) const {
    if (!value.is(Kind::Foreign)) return nullptr;
    const auto number = static_cast<size_t>(value.integer());
    return &leaves_[number / kLeavesPerBlock][number % kLeavesPerBlock];
  }

  // A tensor `offset` elements into `storage`, from byte `start` on, after checking that it lies in
  // the `size` bytes from there.
  Leaf strided(View layout, int64_t offset, std::shared_ptr<Storage> storage, int64_t start,
               int64_t size) const;

  // A tensor that raises when read, if its elements exceed `stored_bytes` by more than the limit.
  std::optional<Leaf> past_expansion_limit(const View &layout, int64_t stored_bytes) const;

  // Maps or reads a file, and notes its size.
  Bytes load_file(const std::string &path);
  void note_input(int64_t size) { input_bytes_ += size; }

  // How much more may be inflated, and spending from that.
  int64_t inflation_room() const;
  void inflate(int64_t size);

  void warn(std::string warning);

  // Call before using a string or bytes, which may lie in a pickle that opening didn't verify.
  void verify_source_of(Value text) const;

  const Limits limits;
  const bool map, salvage;
  pickle::Heap heap;
  Value root;
  const char *format = "";
  // Metadata that is no part of the value, such as a safetensors header's: keys and strings.
  std::vector<std::pair<Value, Value>> annotations;
  std::vector<std::string> warnings;
  // Each checks one container's checksums, and returns how many there were.
  std::vector<std::function<size_t()>> verifiers;
  // Pickles whose checksums wait until their long text is used.
  std::vector<std::shared_ptr<Storage>> unverified_pickles;
  int nesting = 0;  // of files within files, and of calls within calls

 private:
  // A deque would make an allocation for every two.
  static constexpr size_t kLeavesPerBlock = 64;
  std::vector<std::vector<Leaf>> leaves_;
  int64_t input_bytes_ = 0, inflated_bytes_ = 0;
};

// Counts one level of what is read by recursion. Real files are a handful deep.
class Nested {
 public:
  explicit Nested(Document &document, int weight = 1);
  Nested(const Nested &) = delete;
  Nested &operator=(const Nested &) = delete;
  ~Nested() { nesting_ -= weight_; }

 private:
  int &nesting_;
  const int weight_;
};

}  // namespace tw
