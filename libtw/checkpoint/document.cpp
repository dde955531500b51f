#include "checkpoint/document.h"

#include <algorithm>

#include "checkpoint/cursor.h"
#include "core/os.h"

namespace tw {
namespace {

constexpr int kMaxNesting = 64;
constexpr size_t kMaxWarnings = 100;
// A small file may be mostly zeros.
constexpr int64_t kFreeInflation = 512 << 20;

}  // namespace

Leaf Leaf::unreadable(tw_dtype dtype, const Dims &shape, std::string problem, tw_status status) {
  auto storage = Storage::unreadable(status, problem);
  return {c_order_view(nullptr, dtype, shape), std::move(storage), 0, std::move(problem)};
}

Leaf Leaf::computed(tw_dtype dtype, const Dims &shape, std::function<void(const View &)> fill) {
  const View layout = c_order_view(nullptr, dtype, shape);
  auto storage = std::make_shared<Storage>([layout, fill = std::move(fill)] {
    Bytes bytes = allocate(layout.byte_count());
    fill({bytes.data, layout.dtype, layout.shape, layout.strides});
    return bytes;
  });
  return {.layout = layout, .storage = std::move(storage), .computed_from_others = true};
}

Value Document::add(Leaf &&leaf) {
  heap.budget().spend(sizeof leaf + sizeof(Storage));
  if (leaves_.empty() || leaves_.back().size() == kLeavesPerBlock)
    leaves_.emplace_back().reserve(kLeavesPerBlock);
  leaves_.back().push_back(std::move(leaf));
  return Value::foreign((leaves_.size() - 1) * kLeavesPerBlock + leaves_.back().size() - 1);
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

Bytes Document::load_file(const std::string &path) {
  Bytes file = os::load_file(path.c_str(), map);
  note_input(file.size);
  return file;
}

int64_t Document::inflation_room() const {
  const Checked allowed = Checked(input_bytes_) * limits.max_inflation + kFreeInflation;
  return (allowed.ok() ? allowed.value() : INT64_MAX) - inflated_bytes_;
}

void Document::inflate(int64_t size) {
  if (size > inflation_room()) {
    fail_limit("it inflates to too many times its size", "max_inflation", limits.max_inflation);
  }
  inflated_bytes_ += size;
}

void Document::warn(std::string warning) {
  if (warnings.size() < kMaxWarnings) {
    warnings.push_back(std::move(warning));
  } else if (warnings.size() == kMaxWarnings) {
    warnings.push_back("further warnings are left out");
  }
}

void Document::verify_source_of(Value text) const {
  if (text.text().size() < pickle::Heap::kLongText) return;
  for (const std::shared_ptr<Storage> &pickle : unverified_pickles) pickle->bytes();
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
