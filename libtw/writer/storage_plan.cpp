#include "writer/storage_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace tw {
namespace {

// Where a tensor's bytes lie. Tensors from other libraries share memory without sharing a Storage.
// So a tensor is located by its address if it has one, and otherwise by its offset in a storage
// that is yet to be loaded.
struct Location {
  uintptr_t storage;                    // 0 if `begin` and `end` are addresses
  std::pair<tw_dtype, tw_dtype> dtype;  // in memory and in the file
  int64_t begin, end;
  bool forward, gapless;
};

Location locate(const Outgoing &outgoing) {
  const Tensor &tensor = outgoing.tensor;
  const View &layout = tensor.layout();
  const auto address = reinterpret_cast<intptr_t>(tensor.storage()->exposed_data());
  const Extent extent = extent_of(layout);
  Location location{address ? 0 : reinterpret_cast<uintptr_t>(tensor.storage().get()),
                    {layout.dtype, outgoing.dtype},
                    address + tensor.offset() + extent.begin.value(),
                    address + tensor.offset() + extent.end.value(),
                    layout.count() > 0 && extent.begin.value() == 0,
                    false};
  location.gapless =
      location.forward && extent.end.value() == layout.byte_count() && !repeats_an_element(layout);
  return location;
}

}  // namespace

StoragePlan plan_storages(std::span<const Outgoing> tensors) {
  std::vector<Location> at;
  for (const Outgoing &tensor : tensors) at.push_back(locate(tensor));
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  // After sorting, each tensor comes after any tensor that could contain it.
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    return std::tuple(at[i].storage, at[i].dtype, at[i].begin, -at[i].end, !at[i].gapless);
  });

  // For each tensor, `host` is the tensor whose storage it uses, and `as_view` says whether it is a
  // view of the host's memory.
  std::vector<size_t> host(tensors.size());
  std::vector<bool> as_view(tensors.size());
  std::optional<size_t> cover;
  std::map<std::tuple<uintptr_t, decltype(Location::dtype), int64_t, std::vector<int64_t>>, size_t>
      alike;
  for (const size_t i : order) {
    const View &layout = tensors[i].tensor.layout();
    if (cover && at[i].forward && at[i].storage == at[*cover].storage &&
        at[i].dtype == at[*cover].dtype && at[i].end <= at[*cover].end &&
        (at[i].begin - at[*cover].begin) % layout.item_size() == 0) {
      host[i] = *cover;
      as_view[i] = as_view[*cover] = true;
      continue;
    }
    if (at[i].gapless) cover = i;
    std::vector<int64_t> geometry(layout.shape.begin(), layout.shape.end());
    geometry.insert(geometry.end(), layout.strides.begin(), layout.strides.end());
    host[i] = layout.count() == 0
                  ? i
                  : alike.try_emplace({at[i].storage, at[i].dtype, at[i].begin, geometry}, i)
                        .first->second;
  }

  StoragePlan plan;
  std::map<size_t, size_t> storage_of;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor &owner = tensors[host[i]].tensor;
    const auto [storage, added] = storage_of.try_emplace(host[i], plan.storages.size());
    if (added) {
      View flat = c_order_view(nullptr, owner.layout().dtype, {owner.layout().count()});
      flat.device = owner.layout().device;
      Outgoing &elements = plan.storages.emplace_back(tensors[host[i]]);
      if (as_view[i]) elements.tensor = owner.with_layout(flat);
    }
    const View &layout = tensors[i].tensor.layout();
    Dims strides = c_strides(layout.shape);
    for (int dim = 0; dim < layout.ndim(); ++dim) {
      if (as_view[i] && layout.shape[dim] > 1) strides[dim] = layout.strides[dim];
    }
    plan.placements.push_back(
        {storage->second, as_view[i] ? (at[i].begin - at[host[i]].begin) / layout.item_size() : 0,
         std::move(strides)});
  }
  return plan;
}

}  // namespace tw
