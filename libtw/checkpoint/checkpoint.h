// An open checkpoint: named tensors, metadata and warnings.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>

#include "checkpoint/formats/formats.h"
#include "checkpoint/index/naming.h"
#include "checkpoint/quantized/join.h"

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

  // The same file with the stored parts of quantized weights in the place of the weights. It is
  // this checkpoint if it has no such weights, or was opened raw.
  const Checkpoint &stored() const { return stored_ ? *stored_ : *this; }
  // The quantized weights, even of a raw checkpoint. The indices of their parts refer to stored().
  const quantized::Groups &groups() const { return file_->groups; }

  // Throws if the checkpoint lists quantized codes that could be mistaken for weights, unless it
  // was opened raw.
  void check_decoded() const;
  // The names of such codes and of their other parts, each with the reason.
  std::map<std::string, std::string, std::less<>> undecoded() const;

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

  const NameTable &globals() const { return file_->globals; }

  // Verifies every checksum in the file, and returns how many there are.
  size_t verify() const;

  // The metadata is gathered at the first call, since long lists of numbers would slow every open.
  std::span<const tw_scalar> metadata() const;

 private:
  // What a checkpoint shares with its stored().
  struct File {
    explicit File(const OpenSettings &settings) : document(settings) {}

    Document document;
    std::optional<Naming> naming;
    quantized::Groups groups;
    NameTable globals;
  };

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

  // Makes another listing of the file of `other`.
  Checkpoint(const Checkpoint &other, Named tensors);

  void check_index(size_t index) const;
  void index_tensors();
  void list(Named tensors);
  void warn_of_unreadable();
  void warn_of_undecoded();
  void account_for_unnamed(Named &named);
  std::unique_ptr<const Metadata> gather_metadata() const;

  const std::shared_ptr<File> file_;
  Document &document_ = file_->document;
  const bool read_only_;
  std::shared_ptr<Labels> labels_ = std::make_shared<Labels>();
  std::vector<Value> tensors_;
  std::unique_ptr<const Checkpoint> stored_;
  mutable ForkSafeLock mutex_;  // guards the members below
  mutable std::vector<size_t> ties_;
  mutable std::unique_ptr<const Metadata> metadata_;
};

}  // namespace tw
