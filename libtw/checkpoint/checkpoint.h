// An open checkpoint: named tensors, metadata and warnings.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>

#include "checkpoint/formats/formats.h"
#include "checkpoint/index/naming.h"

namespace tw {

// A callback that receives the name of a tensor that is left out, and the reason.
using Skip = std::function<void(std::string_view name, const std::string &reason)>;

// Thread-safe.
class Checkpoint {
 public:
  // `name` starts the message of every error from the checkpoint, from its tensors and from `read`.
  Checkpoint(std::string_view name, const std::function<Content(Document &)> &read, bool read_only,
             const OpenSettings &settings);

  const Document &document() const { return document_; }
  const std::string &name() const { return labels_->file; }
  // Returns `body()`. If `body` throws, the error's message gets name() as a prefix.
  template <class Body>
  decltype(auto) with_label(const Body &body) const {
    return with_context([&] { return name(); }, body);
  }
  const char *format() const { return document_.format; }
  std::span<const Warning> warnings() const { return document_.warnings; }

  // Throws if the file holds numeric values that are in none of the named tensors.
  void check_whole() const;

  size_t count() const { return labels_->names.size(); }
  std::string_view name(size_t index) const { return labels_->names[index]; }
  const Leaf &leaf(size_t index) const { return *document_.leaf(tensors_[index]); }
  Tensor tensor(size_t index) const;
  Tensor find(std::string_view name) const;

  // The index of the first tensor that has the same elements as tensor `index`.
  size_t tied_to(size_t index) const;

  // Throws if making a dense copy for every name would exceed max_expanded_bytes because of sparse
  // and expanded tensors. The copies are in `dtype`, or each in its own dtype for TW_DTYPE_UNKNOWN.
  void check_expansion(tw_dtype dtype) const;

  const NameTable &globals() const { return globals_; }

  // Verifies every checksum in the file, and returns how many there are.
  size_t verify() const;

  // The metadata is gathered at the first call, since long lists of numbers would slow every open.
  std::span<const tw_scalar> metadata() const;

 private:
  // The file's name and the tensors' names. Tensors keep these alive for their error messages.
  struct Labels {
    std::string file;
    NameTable names;
    std::vector<Origin> origins;
  };

  struct Metadata {
    NameTable names;
    std::deque<std::string> texts;
    std::vector<tw_scalar> scalars;
  };

  void check_index(size_t index) const;
  void index_tensors();
  void account_for_unnamed(Named &named);
  std::unique_ptr<const Metadata> gather_metadata() const;

  Document document_;
  const bool read_only_;
  std::optional<Naming> naming_;
  std::shared_ptr<Labels> labels_ = std::make_shared<Labels>();
  std::vector<Value> tensors_;
  NameTable globals_;
  mutable ForkSafeLock mutex_;  // guards the members below
  mutable std::vector<size_t> ties_;
  mutable std::unique_ptr<const Metadata> metadata_;
};

}  // namespace tw
