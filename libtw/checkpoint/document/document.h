// A checkpoint's content, whatever its format: a graph of plain values with tensors among its
// leaves.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/input/limits.h"
#include "checkpoint/pickle/heap.h"
#include "core/os/file.h"
#include "tensor/tensor.h"

namespace tw {

using pickle::Kind;
using pickle::Value;
using pickle::Values;

struct Pieces;

// A tensor in the graph, where a Kind::Foreign value holds its number. Unlike a Tensor, it doesn't
// keep its storage's memory alive.
struct Leaf {
  View layout;
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;                 // in bytes
  std::string problem{};              // why it can't be read, if it can't
  bool is_storage = false;            // a whole storage, over which other tensors may be laid
  bool computed_from_others = false;  // no further leaf is, so that loading recurses only once
  bool is_embedded = false;           // inside bytes, and so named but no part of the saved value
  uint8_t flags = 0;                  // TW_TENSOR_* bits
  // For a tensor that was not saved dense, as TW_TREE_PARTS describes them. A storage of quantized
  // numbers has their dtype's name as its form.
  const char *form = nullptr;
  Value parts{};
  // For a rank's slice of a distributed tensor, what is there of it.
  std::shared_ptr<const Pieces> pieces{};
  Value attributes{};  // a dict, if Python had set any on the tensor
  Value wrapper{};     // as TW_TREE_WRAPPERS describes it, if the values lie in the attributes
  int64_t computed_implied = 0;  // for a computed tensor: see implied_elements()

  Tensor tensor() const { return {layout, storage, offset}; }

  // A tensor that is listed, and raises when it is read.
  static Leaf unreadable(tw_dtype dtype, const Dims &shape, std::string problem,
                         tw_status status = TW_ERR_UNSUPPORTED);

  // A tensor in C order whose elements `fill` writes when they are first needed.
  static Leaf computed(tw_dtype dtype, const Dims &shape, std::function<void(const View &)> fill);
};

struct Warning {
  int32_t kind;  // a TW_WARNING_* value
  std::string text;

  bool is_loss() const { return kind == TW_WARNING_LOSS || kind == TW_WARNING_UNNAMED; }
};

struct OpenSettings {
  enum class Reading { OnUse, AtOpen, Mapped };

  Limits limits;
  Reading reading = Reading::OnUse;
  bool salvage = false;
  bool allow_empty = false;
  // While the file is being opened, this is told how much has come through a pipe.
  std::function<void(int64_t)> progress{};
};

class Document {
 public:
  explicit Document(const OpenSettings &settings)
      : limits(settings.limits),
        salvage(settings.salvage),
        heap(limits.max_index_bytes),
        reading_(settings.reading),
        progress_(settings.progress) {}
  ~Document();

  Value add(Leaf &&leaf);

  size_t leaf_count() const;
  // Sets is_embedded in the leaves from number `first` on.
  void mark_embedded(size_t first);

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

  // Opens a file as the settings ask, and notes its size.
  Source open_file(const std::string &path, os::File::Role role = os::File::Role::Part);
  std::span<const std::shared_ptr<const os::File>> files() const { return files_; }
  void note_input(int64_t size) {
    input_bytes_ += size;
    if (limits.index_grows) heap.budget().allow_for_input(size);
  }

  // How much more may be inflated while the file is being opened, and spending from that.
  int64_t inflation_room() const;
  void inflate(int64_t size);
  // Spends for a zip's record, which may wait until a tensor is read, and so has a higher limit.
  void inflate_later(int64_t size);
  // `source`, which is inflated into memory if it is compressed.
  Source with_random_access(const Source &source);

  // Runs `read` on a document of its own, and charges what that cost to this one's inflation.
  void try_apart(const std::function<void(Document &)> &read);

  // Keeps a part of a pickle that the root doesn't lead to, so that its tensors are accounted for.
  void set_aside(Value value) {
    if (value.has_node() || value.is(Kind::Foreign)) heap.append(asides, value);
  }

  // A repeated warning is left out, and so are those past a hundred of one kind.
  void warn(std::string warning, int32_t kind = TW_WARNING_REMARK);

  // A warning that numeric values in the file are left out.
  void report_loss(std::string warning) { warn(std::move(warning), TW_WARNING_LOSS); }
  // Null if there is none.
  const Warning *first_loss() const;

  // Call before using values other than tensors, which may lie in unverified_pickles.
  void verify_pickles() const;

  const Limits limits;
  const bool salvage;
  pickle::Heap heap;
  Value root;
  pickle::Array asides;
  const char *format = "";
  // Metadata that is no part of the value, such as a safetensors header's: keys and strings.
  std::vector<std::pair<Value, Value>> annotations;
  std::vector<Warning> warnings;
  // Each checks one container's checksums, and returns how many there were.
  std::vector<std::function<size_t()>> verifiers;
  // Pickles that are mostly arrays, whose checksums wait until something in them is used.
  std::vector<Source> unverified_pickles;
  // Whether a pickle had bytes that open_embedded_files() has yet to look into.
  bool has_bytes = false;
  // Only in a document that is searched for tensors: the parts that its formats left unread.
  std::optional<std::vector<Source>> parts_to_search;
  int nesting = 0;  // of files within files, and of calls within calls

 private:
  // A deque would make an allocation for every two.
  static constexpr size_t kLeavesPerBlock = 64;
  std::vector<std::vector<Leaf>> leaves_;
  const OpenSettings::Reading reading_;
  const std::function<void(int64_t)> progress_;
  std::vector<std::shared_ptr<const os::File>> files_;
  int64_t input_bytes_ = 0, inflated_bytes_ = 0, deferred_bytes_ = 0;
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
