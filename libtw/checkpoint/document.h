// A file's content, whatever its format: a graph of plain values with tensors among its leaves.
#pragma once

#include <deque>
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
  int64_t offset = 0;       // in bytes
  std::string problem{};    // why it can't be read, if it can't
  bool is_storage = false;  // a whole storage, over which other tensors may be laid

  // A tensor that is listed, and raises when it is read.
  static Leaf unreadable(tw_dtype dtype, const Dims &shape, std::string problem,
                         tw_status status = TW_ERR_UNSUPPORTED) {
    auto storage = Storage::unreadable(status, problem);
    return {c_order_view(nullptr, dtype, shape), std::move(storage), 0, std::move(problem)};
  }
};

class Document {
 public:
  explicit Document(const Limits &given) : limits(given), heap(given.max_index_bytes) {}

  Value add(Leaf leaf) {
    heap.budget().spend(sizeof leaf + sizeof(Storage));
    leaves_.push_back(std::move(leaf));
    return Value::foreign(leaves_.size() - 1);
  }

  // Null if the value is no tensor. Leaves never move.
  const Leaf *leaf(Value value) const {
    return value.is(Kind::Foreign) ? &leaves_[static_cast<size_t>(value.integer())] : nullptr;
  }

  const Limits limits;
  pickle::Heap heap;
  Value root;
  const char *format = "";
  std::vector<std::string> warnings;

 private:
  std::deque<Leaf> leaves_;
};

}  // namespace tw
