#include "checkpoint/checkpoint.h"

#include "checkpoint/formats.h"
#include "checkpoint/key_text.h"
#include "core/text.h"

namespace tw {
namespace {

// Short enough that the cause always fits in a tw_error after it.
constexpr size_t kMaxFileName = 400;
constexpr size_t kMaxTensorWarnings = 20;

}  // namespace

Checkpoint::Checkpoint(std::string_view name, const std::function<Bytes()> &load, bool read_only,
                       const Limits &limits)
    : document_(limits), read_only_(read_only) {
  labels_->file = name.empty() ? "''" : printable(name, kMaxFileName);
  with_context([&] { return labels_->file; },
               [&] {
                 read_document(load(), document_);
                 index_tensors();
               });
}

void Checkpoint::index_tensors() {
  // Each name is charged for the handle that a caller will make of it.
  Named named = naming_.emplace(document_).tensors(document_.heap.budget(), sizeof(Tensor));
  labels_->names = std::move(named.names);
  tensors_ = std::move(named.values);

  labels_->origins.reserve(count());
  size_t unreadable = 0;
  for (size_t i = 0; i < count(); ++i) {
    labels_->origins.push_back({labels_->file, name(i)});
    const std::string &problem = document_.leaf(tensors_[i])->problem;
    if (!problem.empty() && ++unreadable <= kMaxTensorWarnings) {
      document_.warnings.push_back(concat("tensor ", quote(name(i)), " can't be read: ", problem));
    }
  }
  if (unreadable > kMaxTensorWarnings) {
    document_.warnings.push_back(
        concat(unreadable - kMaxTensorWarnings, " more tensors can't be read"));
  }
}

Tensor Checkpoint::tensor(size_t index) const {
  if (index >= count())
    fail(TW_ERR_INDEX, name(), ": there is no tensor ", index, " among its ", count());
  const Leaf &leaf = *document_.leaf(tensors_[index]);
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

std::span<const tw_scalar> Checkpoint::metadata() const {
  const std::lock_guard lock(metadata_mutex_);
  if (!metadata_)
    metadata_ = with_context([&] { return name(); }, [&] { return gather_metadata(); });
  return metadata_->scalars;
}

std::unique_ptr<const Checkpoint::Metadata> Checkpoint::gather_metadata() const {
  Budget budget = document_.heap.budget();
  Named named = naming_->scalars(budget, sizeof(tw_scalar));
  auto metadata = std::make_unique<Metadata>();
  metadata->names = std::move(named.names);
  metadata->scalars.reserve(named.values.size());
  for (const Value value : named.values) {
    const std::string_view key = metadata->names[metadata->scalars.size()];
    tw_scalar scalar{{key.data(), key.size()}, TW_SCALAR_NONE, 0, 0.0, {"", 0}};
    if (value.is(Kind::Bool) || value.is(Kind::Int)) {
      scalar.kind = value.is(Kind::Bool) ? TW_SCALAR_BOOL : TW_SCALAR_INT;
      scalar.integer = value.integer();
    } else if (value.is(Kind::Float)) {
      scalar.kind = TW_SCALAR_FLOAT;
      scalar.real = value.real();
    } else if (!value.is(Kind::None)) {
      scalar.kind = value.is(Kind::BigInt) ? TW_SCALAR_BIG_INT : TW_SCALAR_STRING;
      budget.spend(std::ssize(value.text()));
      const std::string &text = metadata->texts.emplace_back(text_of(value));
      scalar.text = {text.c_str(), text.size()};
    }
    metadata->scalars.push_back(scalar);
  }
  return metadata;
}

}  // namespace tw
