// An open checkpoint: named tensors, metadata and warnings.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>

#include "checkpoint/formats/formats.h"
#include "checkpoint/index/naming.h"

namespace tw {

// Is told of a tensor that is left out, and why.
using Skip = std::function<void(std::string_view name, const std::string &reason)>;

// Thread-safe.
class Checkpoint {
 public:
  // Every error, here and from its tensors, starts with `name`. That includes those from `read`.
  Checkpoint(std::string_view name, const std::function<Content(Document &)> &read, bool read_only,
             const OpenSettings &settings);

  const Document &document() const { return document_; }
  const std::string &name() const { return labels_->file; }
  const char *format() const { return document_.format; }
  std::span<const Warning> warnings() const { return document_.warnings; }

  // Throws if numeric values in the file are in none of its named tensors.
  void check_whole() const;

  size_t count() const { return labels_->names.size(); }
  std::string_view name(size_t index) const { return labels_->names[index]; }
  const Leaf &leaf(size_t index) const { return *document_.leaf(tensors_[index]); }
  Tensor tensor(size_t index) const;
  Tensor find(std::string_view name) const;

  // The first tensor with the same elements as this one.
  size_t tied_to(size_t index) const;

  // Throws if sparse and expanded tensors would add too much to dense copies of all tensors, one
  // for each name. The copies are in `dtype`, or in their own for TW_DTYPE_UNKNOWN.
  void check_expansion(tw_dtype dtype) const;

  const NameTable &globals() const { return globals_; }

  // Returns the number of checksums.
  size_t verify() const;

  // Gathered at the first call, since long lists of numbers would slow every open.
  std::span<const tw_scalar> metadata() const;

 private:
  // The part that tensors keep alive, for their messages.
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
  mutable ForkSafeLock mutex_;  // guards those below
  mutable std::vector<size_t> ties_;
  mutable std::unique_ptr<const Metadata> metadata_;
};

}  // namespace tw
