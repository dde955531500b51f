#include "checkpoint/document/document.h"

#include <algorithm>

#include "checkpoint/input/cursor.h"
#include "tensor/quantized.h"

namespace tw {
namespace {

constexpr int kMaxNesting = 64;
constexpr int64_t kMaxWarnings = 100;
// This much inflation is always allowed, since a small file may inflate to mostly zeros.
constexpr int64_t kFreeInflation = 512 << 20, kFreeDeferredInflation = int64_t{2} << 30;

int64_t allowed_inflation(int64_t input_bytes, const Limits &limits, int64_t free) {
  return (Checked(input_bytes) * limits.max_inflation + free).or_max();
}

[[noreturn]] void fail_inflation(const Limits &limits) {
  fail_limit("it inflates to too many times its size", "max_inflation", limits.max_inflation);
}

}  // namespace

Leaf Leaf::unreadable(tw_dtype dtype, const Dims &shape, std::string problem, tw_status status) {
  auto storage = Storage::unreadable(status, problem);
  return {c_order_view(nullptr, dtype, shape), std::move(storage), 0, std::move(problem)};
}

Leaf Leaf::computed(tw_dtype dtype, const Dims &shape, std::function<void(const View &)> fill) {
  const View layout = c_order_view(nullptr, dtype, shape);
  auto storage = std::make_shared<Storage>(
      Source::decoded(layout.byte_count(), [layout, fill = std::move(fill)] {
        Bytes bytes = allocate(layout.byte_count());
        fill({bytes.data, layout.dtype, layout.shape, layout.strides});
        return bytes;
      }));
  return {.layout = layout, .storage = std::move(storage), .computed_from_others = true};
}

Leaf Leaf::quantized(const Dims &shape, Quantized matrix, const char *scheme,
                     int64_t stored_bytes) {
  return {.layout = c_order_view(nullptr, TW_FLOAT32, shape),
          .storage = storage_of(std::move(matrix)),
          .computed_from_others = true,
          .scheme = scheme,
          .stored_bytes = stored_bytes};
}

Document::~Document() {
  for (const std::vector<Leaf> &block : leaves_) {
    for (const Leaf &leaf : block) leaf.storage->outlive_checkpoint();
  }
}

Value Document::add(Leaf &&leaf) {
  heap.budget().spend(sizeof leaf + sizeof(Storage));
  if (leaves_.empty() || leaves_.back().size() == kLeavesPerBlock)
    leaves_.emplace_back().reserve(kLeavesPerBlock);
  leaves_.back().push_back(std::move(leaf));
  return Value::foreign((leaves_.size() - 1) * kLeavesPerBlock + leaves_.back().size() - 1);
}

size_t Document::leaf_count() const {
  return leaves_.empty() ? 0 : (leaves_.size() - 1) * kLeavesPerBlock + leaves_.back().size();
}

void Document::mark_embedded(size_t first) {
  for (size_t number = first; number < leaf_count(); ++number)
    leaves_[number / kLeavesPerBlock][number % kLeavesPerBlock].is_embedded = true;
}

std::optional<Leaf> Document::past_expansion_limit(const View &layout, int64_t stored_bytes) const {
  if (layout.byte_count() - stored_bytes <= limits.max_expanded_bytes) return std::nullopt;
  const std::string what = concat("it expands ", stored_bytes, " bytes to ", layout.byte_count());
  return Leaf::unreadable(layout.dtype, layout.shape,
                          past_limit(what, "max_expanded_bytes", limits.max_expanded_bytes),
                          TW_ERR_LIMIT);
}

Leaf Document::strided(View layout, int64_t offset, std::shared_ptr<Storage> storage, int64_t start,
                       int64_t size) const {
  const auto refuse = [&](auto... why) {
    fail_damaged("a tensor, ", layout, " with strides ", layout.strides, " at offset ", offset,
                 ", ", why...);
  };
  if (layout.strides.size() != layout.ndim()) refuse("has the wrong number of strides");
  if (offset < 0 || std::ranges::any_of(layout.strides, [](int64_t step) { return step < 0; })) {
    refuse("has a negative offset or stride");
  }
  check_layout(layout);
  if (layout.count() == 0) return {std::move(layout), std::move(storage)};
  if (!(Checked(offset) * layout.item_size() + extent_of(layout).end).at_most(size)) {
    refuse("reaches outside the bounds of its storage, of ", size, " bytes");
  }
  if (start % layout.item_size() != 0) refuse("starts inside an element");
  if (std::optional<Leaf> refused = past_expansion_limit(layout, size)) return *refused;
  storage->require_alignment(layout.item_size());
  start += offset * layout.item_size();
  return {std::move(layout), std::move(storage), start};
}

Source Document::open_file(const std::string &path, os::File::Role role) {
  // A process may have only so many mappings, and a folder may have a file for each tensor.
  constexpr int64_t kSmallestMappedPart = 1 << 20;
  constexpr int64_t kLargestKept = 1 << 20;
  using enum OpenSettings::Reading;
  const auto file = std::make_shared<os::File>(path, role);
  const bool map =
      reading_ == Mapped && (role == os::File::Role::Whole || file->size() >= kSmallestMappedPart);
  Source source = file->is_pipe() ? Source(file->drain(progress_)) : Source::of_file(file, map);
  // A small file without a descriptor is read into memory, so that it stays readable after it is
  // unlinked.
  const bool is_kept_in_memory = role == os::File::Role::Whole && !file->has_descriptor() &&
                                 source.access() == Access::Random && source.size() <= kLargestKept;
  if (reading_ == AtOpen || is_kept_in_memory) source = Source(source.read());
  if (source.access() == Access::Memory) file->close();
  files_.push_back(file);
  note_input(source.size());
  return source;
}

int64_t Document::inflation_room() const {
  return allowed_inflation(input_bytes_, limits, kFreeInflation) - inflated_bytes_;
}

void Document::inflate_later(int64_t size) {
  if (size > allowed_inflation(input_bytes_, limits, kFreeDeferredInflation) - deferred_bytes_)
    fail_inflation(limits);
  deferred_bytes_ += size;
}

Source Document::with_random_access(const Source &source) {
  if (source.access() == Access::Sequential) inflate(source.size());
  return source.with_random_access();
}

void Document::inflate(int64_t size) {
  if (size > inflation_room()) fail_inflation(limits);
  inflated_bytes_ += size;
}

void Document::try_apart(const std::function<void(Document &)> &read) {
  constexpr int64_t kFreeIndexBytes = 128 << 10;  // a heap takes memory in chunks
  OpenSettings settings{limits};
  settings.limits.max_index_bytes =
      std::min(limits.max_index_bytes, std::max(inflation_room(), kFreeIndexBytes));
  Document trial(settings);
  trial.nesting = nesting;
  trial.input_bytes_ = input_bytes_;
  trial.inflated_bytes_ = inflated_bytes_;
  trial.deferred_bytes_ = deferred_bytes_;
  read(trial);
  inflated_bytes_ =
      trial.inflated_bytes_ + std::max<int64_t>(trial.heap.budget().spent() - kFreeIndexBytes, 0);
}

void Document::warn(std::string warning, int32_t kind) {
  const int64_t earlier = std::ranges::count(warnings, kind, &Warning::kind);
  if (earlier > kMaxWarnings || std::ranges::count(warnings, warning, &Warning::text) > 0) return;
  if (earlier == kMaxWarnings) warning = "further warnings of this kind are left out";
  warnings.push_back({kind, std::move(warning)});
}

const Warning *Document::first_loss() const {
  const auto found = std::ranges::find_if(warnings, &Warning::is_loss);
  return found == warnings.end() ? nullptr : &*found;
}

void Document::verify_pickles() const {
  for (const Source &pickle : unverified_pickles) pickle.verify();
}

Nested::Nested(Document &document, int weight) : nesting_(document.nesting), weight_(weight) {
  if (nesting_ + weight_ > kMaxNesting) {
    fail(TW_ERR_LIMIT,
         "the nesting of files within files, or of calls within calls, is too deep; unpack it "
         "first");
  }
  nesting_ += weight_;
}

}  // namespace tw
