// An open checkpoint: named tensors, metadata and warnings.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>

#include "checkpoint/document.h"
#include "checkpoint/naming.h"

namespace tw {

// Thread-safe.
class Checkpoint {
 public:
  // Every error, here and from its tensors, starts with `name`. That includes those from `load`.
  Checkpoint(std::string_view name, const std::function<Bytes()> &load, bool read_only,
             const Limits &limits);

  const std::string &name() const { return labels_->file; }
  const char *format() const { return document_.format; }
  std::span<const std::string> warnings() const { return document_.warnings; }

  size_t count() const { return labels_->names.size(); }
  std::string_view name(size_t index) const { return labels_->names[index]; }
  Tensor tensor(size_t index) const;
  Tensor find(std::string_view name) const;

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

  void index_tensors();
  std::unique_ptr<const Metadata> gather_metadata() const;

  Document document_;
  const bool read_only_;
  std::optional<Naming> naming_;
  std::shared_ptr<Labels> labels_ = std::make_shared<Labels>();
  std::vector<Value> tensors_;
  mutable std::mutex metadata_mutex_;
  mutable std::unique_ptr<const Metadata> metadata_;
};

}  // namespace tw
