#include "params/params.h"

#include "core/text.h"

namespace tw {
namespace {

Tensor or_not_found(std::optional<Tensor> value, std::string_view name) {
  if (!value) fail(TW_ERR_NOT_FOUND, "there is no parameter named ", quote(name));
  return std::move(*value);
}

// Returns an empty string for a tensor that can become a parameter.
std::string why_unconvertible(const Checkpoint &checkpoint, size_t index) {
  const Leaf &leaf = checkpoint.leaf(index);
  const DTypeInfo &dtype = info(leaf.layout.dtype);
  const bool is_real = dtype.kind != DTypeKind::Complex && dtype.kind != DTypeKind::Packed;
  return is_real || !leaf.problem.empty() ? leaf.problem
                                          : concat("it is ", dtype.name, ", not real numbers");
}

tw_dtype checked_param_dtype(tw_dtype dtype) {
  check_dtype(dtype);
  if (dtype != TW_FLOAT32 && dtype != TW_FLOAT64) {
    fail(TW_ERR_DTYPE, "parameters are float32 or float64, not ", info(dtype).name);
  }
  return dtype;
}

}  // namespace

void select_params(const Checkpoint &checkpoint, tw_dtype dtype, const MapName &rename,
                   const Skip &skip, const VisitParam &visit) {
  if (!skip) {
    checkpoint.check_whole();
    checkpoint.check_decoded();
  }
  const auto undecoded = checkpoint.undecoded();
  checkpoint.check_expansion(checked_param_dtype(dtype));
  for (const Warning &warning : checkpoint.warnings()) {
    if (warning.is_loss()) skip("", warning.text);
  }
  // All names are mapped first, so that a clash is found before any tensor is read.
  NameTable names;
  std::vector<size_t> sources;
  for (size_t i = 0; i < checkpoint.count(); ++i) {
    if (skip) {
      const auto part = undecoded.find(checkpoint.name(i));
      const std::string reason =
          part == undecoded.end() ? why_unconvertible(checkpoint, i) : part->second;
      if (!reason.empty()) {
        skip(checkpoint.name(i), reason);
        continue;
      }
    }
    const std::string_view name = checkpoint.name(i);
    const auto [first, added] = names.insert(rename ? rename(name) : std::string(name));
    if (!added) {
      fail(TW_ERR_ARGUMENT, checkpoint.name(), ": the tensors ",
           quote(checkpoint.name(sources[first])), " and ", quote(name), " are both mapped to ",
           quote(names[first]));
    }
    sources.push_back(i);
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    visit(std::string(names[i]), checkpoint.tensor(sources[i]));
  }
}

Params::Params(tw_dtype dtype) : dtype_(checked_param_dtype(dtype)) {}

void Params::load(const Checkpoint &checkpoint, const MapName &rename, const Skip &skip) {
  std::list<Entry> loaded;
  select_params(checkpoint, dtype_, rename, skip,
                [&](const std::string &name, const Tensor &value) {
                  loaded.push_back({name, value.converted(dtype_)});
                });
  merge(std::move(loaded));
}

void Params::merge(std::list<Entry> entries) {
  const std::lock_guard lock(mutex_);
  while (!entries.empty()) {
    const auto [place, added] = by_name_.try_emplace(entries.front().name, entries.begin());
    if (added) {
      entries_.splice(entries_.end(), entries, entries.begin());
    } else {
      place->second->value = std::move(entries.front().value);
      entries.pop_front();
    }
  }
}

size_t Params::count() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::optional<Tensor> Params::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto place = by_name_.find(name);
  return place == by_name_.end() ? std::nullopt : std::optional(place->second->value);
}

std::optional<Tensor> Params::take(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto place = by_name_.extract(name);
  if (!place) return std::nullopt;
  Tensor value = std::move(place.mapped()->value);
  entries_.erase(place.mapped());
  return value;
}

Tensor Params::get(std::string_view name) const { return or_not_found(find(name), name); }
Tensor Params::pop(std::string_view name) { return or_not_found(take(name), name); }
void Params::remove(std::string_view name) { take(name); }

void Params::set(std::string_view name, const View &value) {
  merge({{std::string(name), Tensor::copy_of(value, dtype_)}});
}

void Params::iterate(const VisitParam &visit) const {
  std::vector<std::string> names;
  {
    const std::lock_guard lock(mutex_);
    for (const Entry &entry : entries_) names.push_back(entry.name);
  }
  for (const std::string &name : names) {
    if (const std::optional<Tensor> value = find(name)) visit(name, *value);
  }
}

}  // namespace tw
