#include "checkpoint/quantized/join.h"

#include <algorithm>
#include <map>

#include "checkpoint/quantized/config.h"
#include "checkpoint/quantized/part_notes.h"
#include "checkpoint/quantized/scheme.h"
#include "core/text.h"

namespace tw::quantized {
namespace {

// Most checkpoints have few tensors that pass these two tests, and only those cost any look-ups.
bool may_be_codes(const Leaf &leaf) {
  const DTypeInfo &type = info(leaf.layout.dtype);
  if (leaf.wrapper.present()) return true;
  return type.kind == DTypeKind::Float ? type.size == 1
                                       : type.kind != DTypeKind::Bool && type.size <= 4;
}

// Wide floats hold codes only if bitsandbytes has labelled its bytes so, or a tool has cast them.
// Their other parts then have such names.
bool suggests_wide_codes(std::string_view name) {
  return name.ends_with("_scale") || name.ends_with("_scale_inv") || name.ends_with(".absmax") ||
         name.ends_with("__nf4") || name.ends_with("__fp4") || name.ends_with("SCB");
}

std::string_view prefix_of(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }

class Finder final : public Siblings {
 public:
  Finder(const Named &stored, Document &document)
      : stored_(stored),
        document_(document),
        restored_(restore_parts(stored, document)),
        is_taken_(stored.values.size()) {}

  Groups run() {
    const size_t count = stored_.values.size();
    bool examines_all = false;
    for (size_t i = 0; i < count && !examines_all; ++i)
      examines_all = suggests_wide_codes(stored_.names[i]);
    for (size_t i = 0; i < count; ++i) {
      const Value tensor = stored_.values[i];
      if (!examines_all && !may_be_codes(*document_.leaf(tensor))) continue;
      if (!is_taken_[i] && !restored_.names.find(stored_.names[i]))
        examine(stored_.names[i], tensor);
    }
    // A wrapper is restored after the wrappers inside it.
    for (size_t i = restored_.values.size(); i-- > 0;)
      examine(restored_.names[i], restored_.values[i]);
    // A part of a known scheme, such as its zero points, may also look like an unknown one's codes.
    for (Group &group : undecoded_) {
      if (is_taken(group.parts[0])) continue;
      std::erase_if(group.parts, [&](const Part &part) { return is_taken(part); });
      take(std::move(group));
    }
    if (!groups_.all.empty()) groups_.config = config();
    return std::move(groups_);
  }

  std::string_view prefix() const override { return prefix_; }
  Document &document() const override { return document_; }

  const Leaf *find(std::string_view suffix) const override {
    if (suffix == suffix_) return examined_;
    const std::string name = concat(prefix_, suffix);
    for (const Named *table : {&restored_, &stored_}) {
      if (const auto index = table->names.find(name)) return document_.leaf(table->values[*index]);
    }
    return nullptr;
  }

  Value config() const override {
    if (!config_) config_ = find_config(document_);
    asked_for_config_ = true;
    return config_->value;
  }

 private:
  bool is_taken(const Part &part) const { return part.index && is_taken_[*part.index]; }

  void take(Group group) {
    document_.heap.budget().spend(std::ssize(group.parts) * int64_t{sizeof(Part)} +
                                  std::ssize(group.prefix) + int64_t{sizeof(Group)});
    for (const Part &part : group.parts) {
      if (part.index) is_taken_[*part.index] = true;
    }
    groups_.all.push_back(std::move(group));
  }

  // Whether the examined tensor is a weight with nothing beside it but a bias, and with no config.
  // One look-up then spares it the many that the schemes would make.
  bool is_plain_weight() {
    if (suffix_ != "weight" || examined_->scheme || examined_->wrapper.present()) return false;
    if (!config().is(Kind::None)) return false;
    if (!crowded_) {
      crowded_.emplace();
      for (size_t i = 0; i < stored_.values.size(); ++i) {
        const std::string_view name = stored_.names[i], prefix = prefix_of(name);
        if (name.substr(prefix.size()) == "weight" || name.substr(prefix.size()) == "bias")
          continue;
        crowded_->insert(prefix);
        crowded_->insert(prefix.substr(0, prefix.rfind("weight.")));
      }
    }
    return !crowded_->find(prefix_);
  }

  std::optional<Joined> try_schemes() {
    for (const Scheme scheme : schemes_) {
      try {
        if (std::optional<Joined> joined = scheme(*this, suffix_)) return joined;
      } catch (const Error &error) {
        // The file's other tensors stay readable if a small part is damaged, or makes no sense.
        if (error.status() == TW_ERR_IO || error.status() == TW_ERR_LIMIT) throw;
        return Joined{.name = std::string(suffix_), .parts = {}, .problem = error.what()};
      }
    }
    return std::nullopt;
  }

  void examine(std::string_view name, Value tensor) {
    prefix_ = prefix_of(name);
    suffix_ = name.substr(prefix_.size());
    examined_ = document_.leaf(tensor);
    if (is_plain_weight()) return;
    asked_for_config_ = false;
    std::optional<Joined> joined = try_schemes();
    if (!joined) return;

    Group group{std::string(prefix_), joined->name, parts_of(*joined), {}, joined->problem};
    if (joined->weight) {
      group.problem = conflict_of(group);
      if (group.problem.empty()) {
        group.weight = add_weight(std::move(*joined->weight), group);
        weight_names_.insert(group.name());
        return take(std::move(group));
      }
    } else if (asked_for_config_ && !config_->problem.empty()) {
      group.problem = config_->problem;
    }
    document_.heap.budget().spend(std::ssize(name) + std::ssize(group.problem));
    undecoded_.push_back(std::move(group));
  }

  std::vector<Part> parts_of(const Joined &joined) const {
    std::vector<Part> parts;
    NameTable suffixes;
    const auto add = [&](std::string_view suffix) {
      const Leaf *leaf = find(suffix);
      if (leaf && suffixes.insert(suffix).second)
        parts.push_back({std::string(suffix), leaf, stored_.names.find(concat(prefix_, suffix))});
    };
    add(suffix_);
    for (const std::string &suffix : joined.parts) add(suffix);
    for (size_t i = 0; i < parts.size(); ++i) {
      for (const std::string &inner : inner_tensors(*parts[i].leaf, document_))
        add(concat(parts[i].suffix, ".", inner));
    }
    return parts;
  }

  // Returns why the weight can't replace its parts, or an empty string if it can.
  std::string conflict_of(const Group &group) const {
    const auto shared =
        std::ranges::find_if(group.parts, [&](auto &part) { return is_taken(part); });
    if (shared != group.parts.end())
      return concat(quote(group.name_of(*shared)), " also belongs to another weight");
    const bool replaces_namesake = std::ranges::count(group.parts, group.suffix, &Part::suffix) > 0;
    if (weight_names_.find(group.name()) || (!replaces_namesake && find(group.suffix)))
      return concat("the file has another tensor named ", quote(group.name()));
    return "";
  }

  Value add_weight(Leaf weight, const Group &group) {
    std::vector<int64_t> identity;
    for (const Part &part : group.parts) {
      const Leaf &leaf = *part.leaf;
      if (leaf.wrapper.present()) continue;
      if (!leaf.problem.empty() && weight.problem.empty()) {
        const std::string why = concat("its part ", quote(part.suffix), ": ", leaf.problem);
        return document_.add(Leaf::unreadable(TW_FLOAT32, weight.layout.shape, why, TW_ERR_FORMAT));
      }
      identity.insert(identity.end(), {reinterpret_cast<intptr_t>(leaf.storage.get()), leaf.offset,
                                       leaf.layout.dtype, leaf.layout.ndim()});
      identity.insert(identity.end(), leaf.layout.shape.begin(), leaf.layout.shape.end());
      identity.insert(identity.end(), leaf.layout.strides.begin(), leaf.layout.strides.end());
    }
    // Weights that decode the same parts in the same way are tied.
    const Leaf *first = document_.leaf(tied_[identity]);
    if (first && first->storage->codes() && decode_alike(*first, weight)) return tied_[identity];
    return tied_[identity] = document_.add(std::move(weight));
  }

  const Named &stored_;
  Document &document_;
  const std::span<const Scheme> schemes_ = schemes();
  const Named restored_;
  std::vector<bool> is_taken_;  // for each stored tensor
  Groups groups_;
  std::vector<Group> undecoded_;
  NameTable weight_names_;
  std::optional<NameTable> crowded_;  // the prefixes that have more than a weight and a bias
  std::map<std::vector<int64_t>, Value> tied_;
  mutable std::optional<Config> config_;

  // The tensor that the schemes are examining.
  std::string_view prefix_, suffix_;
  const Leaf *examined_ = nullptr;
  mutable bool asked_for_config_ = false;
};

}  // namespace

bool decode_alike(const Leaf &a, const Leaf &b) {
  const Quantized &codes = a.storage->codes(), &others = b.storage->codes();
  return a.layout.shape == b.layout.shape && a.layout.strides == b.layout.strides &&
         a.stored_bytes == b.stored_bytes &&
         (codes && others ? join_rows({codes, others}) != nullptr : codes == others);
}

Groups find_groups(const Named &stored, Document &document) {
  return Finder(stored, document).run();
}

std::optional<Named> join(const Named &stored, const Groups &groups, Budget &budget) {
  const auto is_decoded = [](const Group &group) { return group.weight.present(); };
  if (std::ranges::none_of(groups.all, is_decoded)) return std::nullopt;
  std::vector<const Group *> group_of(stored.values.size());
  for (const Group &group : groups.all) {
    for (const Part &part : group.parts) {
      if (part.index && is_decoded(group)) group_of[*part.index] = &group;
    }
  }
  Named joined;
  for (size_t i = 0; i < group_of.size(); ++i) {
    const Group *group = group_of[i];
    const std::string name = group ? group->name() : std::string(stored.names[i]);
    if (!joined.names.insert(name).second) continue;
    budget.spend(std::ssize(name) + int64_t{sizeof(Value)});
    joined.values.push_back(group ? group->weight : stored.values[i]);
  }
  return joined;
}

}  // namespace tw::quantized
