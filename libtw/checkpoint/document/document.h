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
#include "core/quantized.h"
#include "tensor/tensor.h"

namespace tw {

using pickle::Kind;
using pickle::Value;
using pickle::Values;

struct Pieces;

// A tensor in the graph. A Kind::Foreign value refers to a leaf by its number. Unlike a Tensor, a
// Leaf doesn't keep its storage's memory alive.
struct Leaf {
  View layout;
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;       // in bytes
  std::string problem{};    // why the tensor can't be read, or empty if it can
  bool is_storage = false;  // a whole storage, of which other tensors may be views
  // A computed leaf is never the input of another computed leaf, so loading recurses only once.
  bool computed_from_others = false;
  // An embedded tensor lies inside a bytes value. It has a name, but is not part of the saved
  // value.
  bool is_embedded = false;
  uint8_t flags = 0;  // TW_TENSOR_* bits
  // The form and the parts of a tensor that was not saved dense, as TW_TREE_PARTS describes them.
  // For a storage of quantized numbers, `form` is the name of the quantized dtype.
  const char *form = nullptr;
  Value parts{};
  // For an incomplete distributed tensor, such as one rank's slice: the pieces that were found.
  std::shared_ptr<const Pieces> pieces{};
  Value attributes{};  // a dict of the tensor's Python attributes, if it has any
  Value wrapper{};     // for a wrapper subclass, the object that TW_TREE_WRAPPERS describes
  int64_t computed_implied = 0;  // for a computed tensor: see implied_elements()

  // For a weight that was saved quantized: the name of its scheme, such as "GPTQ" or "Q4_K", and
  // the size of all its stored parts.
  const char *scheme = nullptr;
  int64_t stored_bytes = 0;

  Tensor tensor() const { return {layout, storage, offset}; }

  // Makes a tensor that is listed, but raises `problem` when it is read.
  static Leaf unreadable(tw_dtype dtype, const Dims &shape, std::string problem,
                         tw_status status = TW_ERR_UNSUPPORTED);

  // A tensor in C order whose elements `fill` writes when they are first needed.
  static Leaf computed(tw_dtype dtype, const Dims &shape, std::function<void(const View &)> fill);

  // A float32 tensor in C order with the values of `matrix`, which has as many as `shape`.
  static Leaf quantized(const Dims &shape, Quantized matrix, const char *scheme,
                        int64_t stored_bytes);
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
  bool raw =
      false;  // whether to list the stored parts of quantized weights, instead of the weights
  // Receives the number of bytes read so far, while a pipe is being opened.
  std::function<void(int64_t)> progress{};
};

class Document {
 public:
  explicit Document(const OpenSettings &settings)
      : limits(settings.limits),
        salvage(settings.salvage),
        raw(settings.raw),
        heap(limits.max_index_bytes),
        reading_(settings.reading),
        progress_(settings.progress) {}
  ~Document();

  Value add(Leaf &&leaf);

  size_t leaf_count() const;
  // Sets is_embedded in the leaves from number `first` on.
  void mark_embedded(size_t first);

  // Returns null if `value` is not a tensor. A leaf's address never changes.
  const Leaf *leaf(Value value) const {
    if (!value.is(Kind::Foreign)) return nullptr;
    const auto number = static_cast<size_t>(value.integer());
    return &leaves_[number / kLeavesPerBlock][number % kLeavesPerBlock];
  }

  // Makes a tensor with `layout` in the `size` bytes of `storage` that begin at byte `start`. The
  // tensor begins `offset` elements into that range. Throws unless the tensor lies within the
  // range.
  Leaf strided(View layout, int64_t offset, std::shared_ptr<Storage> storage, int64_t start,
               int64_t size) const;

  // Returns an unreadable tensor if `layout` needs over max_expanded_bytes more than
  // `stored_bytes`.
  std::optional<Leaf> past_expansion_limit(const View &layout, int64_t stored_bytes) const;

  // Opens a file as the settings ask, and notes its size.
  Source open_file(const std::string &path, os::File::Role role = os::File::Role::Part);
  std::span<const std::shared_ptr<const os::File>> files() const { return files_; }
  void note_input(int64_t size) {
    input_bytes_ += size;
    if (limits.index_grows) heap.budget().allow_for_input(size);
  }

  // inflation_room() is how many more bytes may be inflated while the file is being opened.
  // inflate() charges `size` bytes to that allowance, and throws if they don't fit.
  int64_t inflation_room() const;
  void inflate(int64_t size);
  // Charges for a deflated zip record. Such a record may not be inflated until a tensor is read, so
  // it has a separate, higher allowance.
  void inflate_later(int64_t size);
  // Returns `source`, after inflating it into memory if it is compressed.
  Source with_random_access(const Source &source);

  // Runs `read` on a scratch document, and charges its memory and its inflation to this document's
  // inflation allowance.
  void try_apart(const std::function<void(Document &)> &read);

  // Keeps a part of a pickle that is unreachable from the root, so that its tensors can be
  // reported.
  void set_aside(Value value) {
    if (value.has_node() || value.is(Kind::Foreign)) heap.append(asides, value);
  }

  // Adds a warning, unless it repeats an earlier one or its kind already has a hundred.
  void warn(std::string warning, int32_t kind = TW_WARNING_REMARK);

  // Adds a warning that numeric values in the file are left out.
  void report_loss(std::string warning) { warn(std::move(warning), TW_WARNING_LOSS); }
  // Returns null if no warning is a loss.
  const Warning *first_loss() const;

  // Verifies `unverified_pickles`. Call it before using any value other than a tensor.
  void verify_pickles() const;

  const Limits limits;
  const bool salvage, raw;
  pickle::Heap heap;
  Value root;
  pickle::Array asides;
  const char *format = "";
  // Metadata that is not part of the saved value, such as a safetensors header's, as pairs of
  // strings.
  std::vector<std::pair<Value, Value>> annotations;
  // The graphs of the exported programs in the file, as JSON that has not been read yet.
  std::vector<Source> graphs;
  std::vector<Warning> warnings;
  // Each function verifies one container's checksums, and returns how many there were.
  std::vector<std::function<size_t()>> verifiers;
  // Pickles that consist mostly of arrays. Their checksums are verified when their content is used.
  std::vector<Source> unverified_pickles;
  // Whether a pickle had bytes values that open_embedded_files() has yet to search.
  bool has_bytes = false;
  // This is set only in the scratch document of survey(). It lists the parts that the format
  // readers left unread, which survey() searches next.
  std::optional<std::vector<Source>> parts_to_search;
  int nesting = 0;  // the current depth of files within files, and of calls within calls

 private:
  // Leaves are stored in blocks, since a deque would make an allocation for every two leaves.
  static constexpr size_t kLeavesPerBlock = 64;
  std::vector<std::vector<Leaf>> leaves_;
  const OpenSettings::Reading reading_;
  const std::function<void(int64_t)> progress_;
  std::vector<std::shared_ptr<const os::File>> files_;
  int64_t input_bytes_ = 0, inflated_bytes_ = 0, deferred_bytes_ = 0;
};

// Counts `weight` levels of recursion for its lifetime, and throws past a fixed limit. Real files
// are only a few levels deep.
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
