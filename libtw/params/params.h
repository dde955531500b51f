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

// Thread-safe. No lock is held while a function that was passed in runs.
class Params {
 public:
  explicit Params(tw_dtype dtype);

  // All or nothing.
  void load(const Checkpoint &checkpoint,
            const std::function<std::string(std::string_view)> &rename, const Skip &skip);

  size_t count() const;
  Tensor get(std::string_view name) const;
  void set(std::string_view name, const View &value);
  Tensor pop(std::string_view name);
  void remove(std::string_view name);
  void iterate(const std::function<void(const std::string &, const Tensor &)> &visit) const;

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
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_name_;  // views of entries_
};

}  // namespace tw
