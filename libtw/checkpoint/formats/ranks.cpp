#include "checkpoint/formats/ranks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <map>

#include "checkpoint/document/key_text.h"
#include "checkpoint/document/name_table.h"
#include "checkpoint/document/values.h"
#include "checkpoint/tensors/pieces.h"
#include "core/text.h"

namespace tw {
namespace {

using pickle::Array;
using pickle::Object;

// The value that one rank has at some path.
struct Held {
  int64_t rank;
  Value value;
};

// The values that the ranks have at one path, in the order of the ranks. It is never empty.
using Versions = std::vector<Held>;

bool is_plain(Value value) {
  value = meaning(value);
  return !value.has_node() && !value.is(Kind::Foreign);
}

// Returns a key that is equal for two tensors only if they are made of the same pieces.
std::vector<int64_t> identity_of(const Pieces &pieces) {
  std::vector<int64_t> identity{pieces.dtype, pieces.terms, static_cast<int64_t>(pieces.reduction)};
  const auto add = [&](const Dims &dims) {
    identity.push_back(dims.size());
    identity.insert(identity.end(), dims.begin(), dims.end());
  };
  add(pieces.shape);
  for (const auto &[offsets, leaf, rank, term] : pieces.found) {
    add({std::bit_cast<intptr_t>(leaf.storage.get()), leaf.offset, term});
    for (const Dims &dims : {offsets, leaf.layout.shape, leaf.layout.strides}) add(dims);
  }
  return identity;
}

// Merges the ranks' values. Each container is made when it is first met and filled later, so that
// neither cycles nor depth need recursion. Every step is charged to the memory budget, which thus
// bounds the time as well.
class Merger {
 public:
  explicit Merger(Document &document) : document_(document), heap_(document.heap) {}

  Value merge(Versions roots) {
    if (!document_.salvage) check_progress(roots);
    Value root;
    later(root, std::move(roots), {Kind::String, "value"});
    for (; !unfilled_.empty(); unfilled_.pop_front()) {
      const Task &task = unfilled_.front();
      key_ = task.key;
      *task.slot = merged(task.versions);
    }
    // A stale rank's overlapping slices are compared when they are read, but its other values can't
    // be checked.
    if (stray_rank_ && (apart_count_ > 0 || last_first_holder_ >= *stray_rank_)) {
      fail_two_saves("rank ", *stray_rank_,
                     " has slices that overlap those of other ranks, and other values");
    }
    if (apart_count_ > 0) {
      document_.warn(concat("values that differ between ranks, such as ", first_apart_,
                            ", are given apart, under rank_0, rank_1 and so on: ", apart_count_));
    }
    return root;
  }

 private:
  static constexpr int64_t kStepBytes = 32;

  struct Task {
    Value *slot;
    Versions versions;
    Value key;  // the last dict key on the path, for messages
  };

  // Checks that all ranks are at the same training step. A job that is killed while it saves leaves
  // some ranks' files from the previous save.
  static void check_progress(const Versions &roots) {
    for (const char *counter : std::array{"step", "global_step", "epoch", "iteration"}) {
      const Value first = roots.empty() ? Value() : lookup_in_root(roots[0].value, counter);
      for (const auto &[rank, root] : roots) {
        const Value own = lookup_in_root(root, counter);
        if (!first.is(Kind::Int) || !own.is(Kind::Int) || own.integer() == first.integer())
          continue;
        fail_two_saves("rank 0 is at ", counter, " ", first.integer(), ", and rank ", rank, " at ",
                       own.integer());
      }
    }
  }

  void later(Value &slot, Versions versions, Value key) {
    heap_.budget().spend(kStepBytes * std::ssize(versions));
    for (Held &held : versions) held.value = meaning(held.value);
    unfilled_.push_back({&slot, std::move(versions), key});
  }

  std::string key_text(Value key) {
    std::string text;
    append_key(text, key, document_.limits);
    heap_.budget().spend(kStepBytes + std::ssize(text));
    return text;
  }

  // Comparing -------------------------------------------------------------------------------------

  // `a` must satisfy is_plain().
  bool equal(Value a, Value b) {
    a = meaning(a), b = meaning(b);
    heap_.budget().spend(1);
    if (a.kind() != b.kind()) return false;
    switch (a.kind()) {
      case Kind::Absent:
      case Kind::None: return true;
      case Kind::Bool:
      case Kind::Int: return a.integer() == b.integer();
      case Kind::Float: return std::bit_cast<int64_t>(a.real()) == std::bit_cast<int64_t>(b.real());
      case Kind::Global:
        return equal({Kind::String, a.global().module}, {Kind::String, b.global().module}) &&
               equal({Kind::String, a.global().name}, {Kind::String, b.global().name});
      default: heap_.budget().spend(std::ssize(a.text()) / kStepBytes); return a.text() == b.text();
    }
  }

  // A sequence of plain values, such as a shape, is one value, and is not merged item by item.
  bool alike_items(Values a, Values b) {
    heap_.budget().spend(std::ssize(a));
    if (!std::ranges::all_of(a, is_plain)) return a.size() == b.size();
    return std::ranges::equal(a, b, [&](Value x, Value y) { return equal(x, y); });
  }

  // The members are sorted because each Python process orders a set of strings differently.
  std::vector<std::string> sorted_members(Value set) {
    std::vector<std::string> members;
    for (const Value member : set.node().items.values()) members.push_back(key_text(member));
    std::ranges::sort(members);
    return members;
  }

  // Whether two values can be merged, judging only by their kinds and their immediate items.
  bool alike_on_top(Value a, Value b) {
    a = meaning(a), b = meaning(b);
    if (is_plain(a)) return equal(a, b);
    if (a.kind() != b.kind()) return false;
    if (a.is(Kind::Set) || a.is(Kind::FrozenSet)) return sorted_members(a) == sorted_members(b);
    return a.is(Kind::Dict) || a.is(Kind::Foreign) ||
           alike_items(a.node().items.values(), b.node().items.values());
  }

  bool alike(Value a, Value b) {
    if (!alike_on_top(a, b)) return false;
    if (!a.is(Kind::Object)) return true;
    const Object &x = a.object(), &y = b.object();
    return x.form == y.form && x.role == y.role && std::ranges::all_of(kFields, [&](auto field) {
             return alike_on_top(x.*field, y.*field);
           });
  }

  // Merging ---------------------------------------------------------------------------------------

  static constexpr Value Object::*kFields[] = {&Object::callable, &Object::args, &Object::kwargs,
                                               &Object::state};

  Value merged(const Versions &versions) {
    const Value first = versions[0].value;
    last_first_holder_ = std::max(last_first_holder_, versions[0].rank);
    for (const Held &held : std::span(versions).subspan(1)) {
      if (!alike(first, held.value)) return apart(versions);
    }
    if (first.is(Kind::Foreign)) return tensor(versions);
    if (is_plain(first) || first.is(Kind::Set) || first.is(Kind::FrozenSet)) return first;

    std::vector<uint32_t> nodes;
    for (const Held &held : versions) nodes.push_back(held.value.node().id);
    Value &known = containers_[std::move(nodes)];
    return known.present() ? known : known = container(versions);
  }

  Value apart(const Versions &versions) {
    if (apart_count_++ == 0) first_apart_ = quote(key_text(key_));
    const Value dict = heap_.container(Kind::Dict);
    for (const auto &[rank, value] : versions)
      heap_.assign(dict, heap_.text(Kind::String, concat("rank_", rank)), value);
    return dict;
  }

  template <class Part>
  static Versions parts_of(Versions versions, const Part &part) {
    for (Held &held : versions) held.value = part(held.value);
    return versions;
  }

  Value container(const Versions &versions) {
    const Value first = versions[0].value;
    if (!first.is(Kind::Object)) {
      const Value result = heap_.container(first.kind());
      if (first.is(Kind::Dict)) {
        merge_entries(result.node().items, versions);
      } else {
        merge_items(result.node().items, versions);
      }
      return result;
    }
    const Value result = heap_.object(first.object().form, {}, {});
    Object &object = result.object();
    object.role = first.object().role;
    object.interpreted = true;
    for (const auto field : kFields) {
      later(object.*field, parts_of(versions, [&](Value value) { return value.object().*field; }),
            key_);
    }
    merge_items(object.items, versions);
    merge_entries(object.entries, versions);
    return result;
  }

  void merge_items(Array &result, const Versions &versions) {
    heap_.append(result, versions[0].value.node().items.values());
    if (std::ranges::all_of(result.values(), is_plain)) return;
    for (size_t i = 0; i < result.size; ++i) {
      later(result.data[i],
            parts_of(versions, [&](Value value) { return value.node().items.data[i]; }), key_);
    }
  }

  void merge_entries(Array &result, const Versions &versions) {
    NameTable keys;
    std::vector<Versions> by_key;
    for (const auto &[rank, value] : versions) {
      const Values entries =
          (value.is(Kind::Dict) ? value.node().items : value.object().entries).values();
      for (size_t i = 0; i < entries.size(); i += 2) {
        // The kind prefix distinguishes 1 from "1". If two keys of one rank print alike, the second
        // gets its position as a prefix.
        std::string key = concat(static_cast<int>(entries[i].kind()), ":", key_text(entries[i]));
        auto place = keys.insert(key);
        if (!place.second && by_key[place.first].back().rank == rank)
          place = keys.insert(concat(i, "#", key));
        if (place.second) {
          by_key.emplace_back();
          heap_.append(result, entries.subspan(i, 2));
        }
        by_key[place.first].push_back({rank, entries[i + 1]});
      }
    }
    for (size_t i = 0; i < by_key.size(); ++i)
      later(result.data[2 * i + 1], std::move(by_key[i]), result.data[2 * i]);
  }

  // Returns nothing if the ranks disagree on the tensor's dtype, shape or reduction.
  std::optional<Pieces> pieces_of(const Versions &versions) {
    std::optional<Pieces> all;
    for (const auto &[rank, value] : versions) {
      const Leaf &leaf = *document_.leaf(value);
      Pieces held = leaf.pieces ? *leaf.pieces
                                : Pieces{leaf.layout.dtype,
                                         leaf.layout.shape,
                                         {{Dims::filled(leaf.layout.ndim(), 0), leaf}}};
      heap_.budget().spend(kStepBytes * std::ssize(held.found));
      for (Piece &piece : held.found) piece.rank = rank;
      if (!all) {
        all = std::move(held);
      } else if (held.dtype == all->dtype && held.shape == all->shape && held.terms == all->terms &&
                 held.reduction == all->reduction) {
        all->found.insert(all->found.end(), held.found.begin(), held.found.end());
      } else {
        return std::nullopt;
      }
    }
    return all;
  }

  Value tensor(const Versions &versions) {
    const auto is_slice = [&](const Held &held) { return !!document_.leaf(held.value)->pieces; };
    const bool sliced = std::ranges::any_of(versions, is_slice);
    const Leaf &first = *document_.leaf(versions[0].value);
    std::optional<Pieces> pieces = pieces_of(versions);
    if (!pieces && !sliced) return apart(versions);
    if (!pieces)
      fail_two_saves("the ranks differ in the shape or dtype of ", quote(key_text(key_)));

    const bool has_one_source = !sliced && (versions.size() == 1 || !first.problem.empty());
    Leaf leaf = has_one_source ? first : assembled(std::move(*pieces));
    leaf.flags = first.flags;
    // A wrapper subclass has its values among its attributes.
    Versions attributes =
        parts_of(versions, [&](Value value) { return document_.leaf(value)->attributes; });
    std::erase_if(attributes, [](const Held &held) { return !held.value.present(); });
    leaf.attributes = attributes.empty() ? Value() : merged(attributes);
    if (leaf.wrapper.present()) {
      const Object &own = leaf.wrapper.object();
      leaf.wrapper = heap_.object(own.form, own.callable, own.args);
      leaf.wrapper.object().state = leaf.attributes;
      leaf.wrapper.object().interpreted = true;
    }
    return document_.add(std::move(leaf));
  }

  // Assembles each set of pieces once, so that weights that each rank tied stay tied.
  const Leaf &assembled(Pieces pieces) {
    const auto [place, added] = tensors_.try_emplace(identity_of(pieces));
    Assembly &assembly = place->second;
    if (added) assembly = put_together(std::move(pieces), document_);
    if (assembly.leaf.pieces) fail_missing_rank("no file holds a part of ", quote(key_text(key_)));
    if (assembly.stray_rank)
      stray_rank_ = std::min(*assembly.stray_rank, stray_rank_.value_or(INT64_MAX));
    return assembly.leaf;
  }

  Document &document_;
  pickle::Heap &heap_;
  std::deque<Task> unfilled_;
  Value key_;
  std::map<std::vector<uint32_t>, Value> containers_;  // by the ids of the merged nodes
  std::map<std::vector<int64_t>, Assembly> tensors_;
  std::string first_apart_;
  int64_t apart_count_ = 0;
  int64_t last_first_holder_ = 0;  // the highest rank that has a value which no lower rank has
  std::optional<int64_t> stray_rank_;
};

}  // namespace

Value merge_ranks(Values roots, Document &document) {
  Versions versions;
  for (const Value root : roots) versions.push_back({std::ssize(versions), root});
  return Merger(document).merge(std::move(versions));
}

}  // namespace tw
