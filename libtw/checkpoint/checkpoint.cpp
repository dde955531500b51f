#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "checkpoint/document/key_text.h"
#include "checkpoint/index/unnamed.h"
#include "checkpoint/input/cursor.h"
#include "checkpoint/tensors/expansion.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr size_t kMaxTensorWarnings = 20;

bool is_undecoded(const quantized::Group &group) { return !group.weight.present(); }

std::string why_undecoded(const quantized::Group &group) {
  return concat("the quantized codes ", quote(group.name_of(group.parts[0])),
                " can't be decoded: ", group.problem);
}

}  // namespace

Checkpoint::Checkpoint(std::string_view name, const std::function<Content(Document &)> &read,
                       bool read_only, const OpenSettings &settings)
    : file_(std::make_shared<File>(settings)), read_only_(read_only) {
  labels_->file = file_label(name);
  with_label([&] {
    // A loss inside an embedded checkpoint doesn't count, since the bytes that hold it are kept
    // whole.
    bool format_has_loss = false;
    try {
      const Content content = read(document_);
      document_.format = content.format;
      format_has_loss = document_.first_loss() != nullptr;
      document_.root = open_embedded_files(content.root, document_);
    } catch (const Error &error) {
      // An invalid shape came from the file, not from the caller, so it is reported as damage.
      if (error.status() == TW_ERR_SHAPE) fail_damaged(error.what());
      throw;
    }
    // The globals are listed first, since restoring a wrapper adds some that the file never names.
    for (const Value global : document_.heap.globals())
      file_->globals.insert(qualified_name(global.global()));
    index_tensors();
    if (format_has_loss && count() == 0 && !settings.salvage && !settings.allow_empty)
      fail(TW_ERR_UNSUPPORTED, "none of its tensors can be read: ", document_.first_loss()->text);
  });
}

Checkpoint::Checkpoint(const Checkpoint &other, Named tensors)
    : file_(other.file_), read_only_(other.read_only_) {
  labels_->file = other.name();
  list(std::move(tensors));
}

void Checkpoint::index_tensors() {
  Budget &budget = document_.heap.budget();
  // The budget is charged for the Tensor that a caller will make for each name.
  Named named = file_->naming.emplace(document_, document_.root).tensors(budget, sizeof(Tensor));
  account_for_unnamed(named);
  file_->groups = quantized::find_groups(named, document_);
  if (auto joined = document_.raw ? std::nullopt : quantized::join(named, groups(), budget))
    stored_.reset(new Checkpoint(*this, std::exchange(named, std::move(*joined))));
  list(std::move(named));
  warn_of_unreadable();
  warn_of_undecoded();
}

void Checkpoint::list(Named tensors) {
  labels_->names = std::move(tensors.names);
  tensors_ = std::move(tensors.values);
  labels_->origins.reserve(count());
  for (size_t i = 0; i < count(); ++i) labels_->origins.push_back({labels_->file, name(i)});
}

void Checkpoint::warn_of_undecoded() {
  const auto first = std::ranges::find_if(groups().all, is_undecoded);
  if (document_.raw || first == groups().all.end()) return;
  // In an unknown scheme, several tensors of one layer may look like codes.
  NameTable layers;
  for (const quantized::Group &group : groups().all) {
    if (is_undecoded(group)) layers.insert(group.prefix);
  }
  document_.warn(concat(why_undecoded(*first), "; the stored parts of ",
                        layers.size() == 1 ? "its layer" : concat(layers.size(), " such layers"),
                        " are listed instead"),
                 TW_WARNING_UNDECODED);
}

void Checkpoint::warn_of_unreadable() {
  size_t unreadable = 0, last = 0;
  for (size_t i = 0; i < count(); ++i) {
    const std::string &problem = leaf(i).problem;
    if (!problem.empty()) last = i;
    if (!problem.empty() && ++unreadable <= kMaxTensorWarnings) {
      document_.warn(concat("tensor ", quote(name(i)), " can't be read: ", problem),
                     TW_WARNING_UNREADABLE);
    }
  }
  if (unreadable > kMaxTensorWarnings) {
    document_.warn(concat("tensor ", quote(name(last)), " can't be read either, nor can ",
                          unreadable - kMaxTensorWarnings - 1, " more"),
                   TW_WARNING_UNREADABLE);
  }
}

// Warns of each tensor that the naming rule skips. A file with weights never opens as empty, so if
// no tensor has a name, the skipped tensors are instead listed under their positions.
void Checkpoint::account_for_unnamed(Named &named) {
  const std::vector<Value> by_rule = named.values;
  find_unnamed(document_, by_rule, [&](Value tensor, const std::string &place) {
    if (by_rule.empty()) {
      document_.heap.budget().spend(int64_t{sizeof(Tensor)} + std::ssize(place));
      named.names.insert_numbered(place.empty() ? "tensor" : place);
      named.values.push_back(tensor);
      return;
    }
    document_.warn(concat("a tensor, ", document_.leaf(tensor)->layout, " at ", quote(place),
                          ", is not listed: a set's members, a dict's keys and a container's "
                          "attributes have no names"),
                   TW_WARNING_UNNAMED);
  });
}

void Checkpoint::check_whole() const {
  if (const Warning *loss = document_.first_loss()) {
    fail(TW_ERR_UNSUPPORTED, name(), ": some of its values would be lost: ", loss->text,
         "; to load the rest, ask to skip what is unreadable");
  }
}

void Checkpoint::check_decoded() const {
  const auto first = std::ranges::find_if(groups().all, is_undecoded);
  if (document_.raw || first == groups().all.end()) return;
  fail(TW_ERR_UNSUPPORTED, name(), ": ", why_undecoded(*first),
       "; to use the stored parts as they are, open it raw");
}

std::map<std::string, std::string, std::less<>> Checkpoint::undecoded() const {
  std::map<std::string, std::string, std::less<>> reasons;
  for (const quantized::Group &group : groups().all) {
    if (document_.raw || !is_undecoded(group)) continue;
    for (const quantized::Part &part : group.parts)
      reasons.emplace(group.name_of(part), why_undecoded(group));
  }
  return reasons;
}

void Checkpoint::check_index(size_t index) const {
  if (index >= count())
    fail(TW_ERR_INDEX, name(), ": there is no tensor ", index, " among its ", count());
}

Tensor Checkpoint::tensor(size_t index) const {
  check_index(index);
  const Leaf &leaf = this->leaf(index);
  View layout = leaf.layout;
  layout.read_only = read_only_;
  Tensor tensor(std::move(layout), leaf.storage, leaf.offset);
  tensor.set_origin({labels_, &labels_->origins[index]});
  return tensor;
}

Tensor Checkpoint::find(std::string_view wanted) const {
  const std::optional<size_t> index = labels_->names.find(wanted);
  if (!index) fail(TW_ERR_NOT_FOUND, name(), ": there is no tensor named ", quote(wanted));
  return tensor(*index);
}

size_t Checkpoint::tied_to(size_t index) const {
  check_index(index);
  const std::lock_guard lock(mutex_);
  if (ties_.empty()) {
    std::map<std::tuple<const Storage *, int64_t, int64_t, int64_t, tw_dtype>, size_t> first;
    std::vector<size_t> ties;
    for (size_t i = 0; i < count(); ++i) {
      const View &layout = leaf(i).layout;
      const std::tuple elements(leaf(i).storage.get(), leaf(i).offset,
                                extent_of(layout).end.value(), layout.count(), layout.dtype);
      ties.push_back(layout.count() == 0 ? i : first.try_emplace(elements, i).first->second);
    }
    ties_ = std::move(ties);
  }
  return ties_[index];
}

void Checkpoint::check_expansion(tw_dtype dtype) const {
  Expansion expansion(document_.limits);
  for (size_t i = 0; i < count(); ++i)
    expansion.add(leaf(i), dtype == TW_DTYPE_UNKNOWN ? leaf(i).layout.dtype : dtype);
  with_label([&] { expansion.check(); });
}

size_t Checkpoint::verify() const {
  size_t checked = 0;
  for (const auto &verifier : document_.verifiers) checked += with_label(verifier);
  return checked;
}

std::span<const tw_scalar> Checkpoint::metadata() const {
  const std::lock_guard lock(mutex_);
  if (!metadata_) metadata_ = with_label([&] { return gather_metadata(); });
  return metadata_->scalars;
}

std::unique_ptr<const Checkpoint::Metadata> Checkpoint::gather_metadata() const {
  document_.verify_pickles();
  Budget budget = document_.heap.budget();
  Named named = file_->naming->scalars(budget, sizeof(tw_scalar));
  for (const auto &[key, value] : document_.annotations) {
    // Each shard of a model repeats its annotations, so only the first use of a key is kept.
    if (!value.has_node() && named.names.insert(key.text()).second) named.values.push_back(value);
  }
  auto metadata = std::make_unique<Metadata>();
  metadata->names = std::move(named.names);
  metadata->scalars.reserve(named.values.size());
  for (const Value value : named.values) {
    const std::string_view key = metadata->names[metadata->scalars.size()];
    tw_scalar scalar{{key.data(), key.size()}, TW_VALUE_NONE, 0, 0.0, {"", 0}};
    if (value.is(Kind::Bool) || value.is(Kind::Int)) {
      scalar.kind = value.is(Kind::Bool) ? TW_VALUE_BOOL : TW_VALUE_INT;
      scalar.integer = value.integer();
    } else if (value.is(Kind::Float)) {
      scalar.kind = TW_VALUE_FLOAT;
      scalar.real = value.real();
    } else if (!value.is(Kind::None)) {
      scalar.kind = value.is(Kind::BigInt) ? TW_VALUE_BIG_INT : TW_VALUE_STRING;
      budget.spend(static_cast<int64_t>(value.text_size()));
      const std::string &text = metadata->texts.emplace_back(text_of(value));
      scalar.text = {text.c_str(), text.size()};
    }
    metadata->scalars.push_back(scalar);
  }
  return metadata;
}

}  // namespace tw
