// The parameter provider: an ordered table of float tensors that own their memory.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "checkpoint/checkpoint.h"

namespace tw {

using MapName = std::function<std::string(std::string_view name)>;
using VisitParam = std::function<void(const std::string &name, const Tensor &value)>;

// Applies the rules of a load into parameters of `dtype`: it checks the checkpoint, and skips and
// renames its tensors. Then it calls `visit` on each remaining tensor, which is still unread.
// `rename` and `skip` may be empty.
void select_params(const Checkpoint &checkpoint, tw_dtype dtype, const MapName &rename,
                   const Skip &skip, const VisitParam &visit);

// Threads may share a provider. No lock is held while a caller's function runs.
class Params {
 public:
  explicit Params(tw_dtype dtype);

  // A load that fails leaves the table unchanged.
  void load(const Checkpoint &checkpoint, const MapName &rename, const Skip &skip);

  size_t count() const;
  Tensor get(std::string_view name) const;
  void set(std::string_view name, const View &value);
  Tensor pop(std::string_view name);
  void remove(std::string_view name);
  void iterate(const VisitParam &visit) const;

 private:
  struct Entry {
    std::string name;
    Tensor value;
  };

  std::optional<Tensor> find(std::string_view name) const;
  std::optional<Tensor> take(std::string_view name);
  void merge(std::list<Entry> entries);

  const tw_dtype dtype_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
  // Each key is a view of the name in its entry.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_name_;
};

}  // namespace tw
