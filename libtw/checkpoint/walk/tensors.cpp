#include "checkpoint/walk/tensors.h"

#include "backend/cpu/thread_pool.h"

namespace tw {
namespace {

Bytes copy_of_storage(const Tensor &tensor) {
  return tensor.with_label([&] {
    const Bytes bytes = tensor.storage()->copy();
    return is_aligned(bytes.data, alignof(std::max_align_t)) ? bytes : copy_of(bytes.chars());
  });
}

}  // namespace

WalkTensors::WalkTensors(const Checkpoint &checkpoint, uint64_t flags, const Skip &skip)
    : checkpoint_(checkpoint), flags_(flags), expansion_(checkpoint.document().limits) {
  for (size_t i = 0; i < checkpoint.count(); ++i) first_name_.try_emplace(&checkpoint.leaf(i), i);
  skip_unreadable(skip);
  if (!(flags & TW_TREE_LAZY)) read_named();
}

void WalkTensors::skip_unreadable(const Skip &skip) {
  // When a file is being salvaged, a tensor that fails to read is skipped too.
  const bool may_be_damaged = skip && checkpoint_.document().salvage;
  for (size_t i = 0; i < checkpoint_.count(); ++i) {
    const Leaf &leaf = checkpoint_.leaf(i);
    if (leaf.is_embedded) continue;
    if (may_be_damaged && leaf.problem.empty() && !is_left_out(leaf)) {
      try {
        leaf.tensor().load();
      } catch (const Error &error) {
        if (error.status() != TW_ERR_FORMAT) throw;
        damaged_[&leaf] = error.what();
      }
    }
    if (!is_left_out(leaf)) continue;
    if (!skip) checkpoint_.tensor(i).load();  // throws
    skip(checkpoint_.name(i), leaf.problem.empty() ? damaged_.at(&leaf) : leaf.problem);
  }
}

void WalkTensors::read_named() {
  std::vector<std::pair<size_t, Owned *>> jobs;
  for (size_t i = 0; i < checkpoint_.count(); ++i) {
    const Leaf &leaf = checkpoint_.leaf(i);
    if (leaf.is_embedded || !is_dense(leaf) || is_left_out(leaf)) continue;
    if (Owned *added = reserve(leaf)) jobs.emplace_back(i, added);
  }
  checkpoint_.with_label([&] { expansion_.check(); });
  parallel_for(std::ssize(jobs), num_threads(), [&](int64_t job) {
    jobs[job].second->bytes = copy_of_storage(checkpoint_.tensor(jobs[job].first));
  });
}

WalkTensors::Owned *WalkTensors::reserve(const Leaf &leaf) {
  const auto [place, added] = owned_.try_emplace(leaf.storage.get());
  // An expanded tensor stays a view of its storage, and so adds nothing.
  if (added && leaf.computed_from_others) expansion_.add(leaf, leaf.layout.dtype);
  return added ? &place->second : nullptr;
}

Tensor WalkTensors::in_file(const Leaf &leaf) const {
  const auto named = first_name_.find(&leaf);
  return named == first_name_.end() ? leaf.tensor() : checkpoint_.tensor(named->second);
}

WalkTensors::Owned &WalkTensors::owned(const Leaf &leaf) {
  if (Owned *added = reserve(leaf)) {
    expansion_.check();
    added->bytes = copy_of_storage(leaf.tensor());
  }
  Owned &owned = owned_.at(leaf.storage.get());
  if (!owned.storage) owned.storage = std::make_shared<Storage>(owned.bytes);
  return owned;
}

}  // namespace tw
