#include "checkpoint/pickle/heap.h"

#include <algorithm>
#include <mutex>
#include <new>

#include "core/os/os.h"

namespace tw::pickle {
namespace {

constexpr size_t kLargeBlock = 32 << 10;
constexpr size_t kSmallContainer = 8;
constexpr size_t kDoublings = 6;  // chunks grow from 64 KiB to 4 MiB

}  // namespace

std::string_view LongText::text() const {
  const std::lock_guard lock(mutex_);
  if (!bytes_.data) bytes_ = source.read();
  return bytes_.chars();
}

std::string_view Value::read_long_text() const { return long_text_->text(); }

// realloc() moves the pages of a large block, so a long list is neither copied nor held twice.
void *Heap::enlarge(void *memory, size_t size) {
  budget_.spend(static_cast<int64_t>(size - large_[memory].size));
  auto entry = large_.extract(memory);
  LargeBlock &block = entry.mapped();
  void *moved = std::realloc(block.memory.get(), size);
  if (!moved) {
    large_.insert(std::move(entry));
    fail(TW_ERR_MEMORY, "out of memory: can't allocate ", size, " bytes");
  }
  static_cast<void>(block.memory.release());
  block.memory.reset(moved);
  block.size = size;
  entry.key() = moved;
  large_.insert(std::move(entry));
  if (const auto bytes = static_cast<int64_t>(size); bytes >= os::kHugePage)
    os::prefer_huge_pages(moved, bytes);
  return moved;
}

void *Heap::take_slowly(size_t size) {
  if (size >= kLargeBlock) return enlarge(nullptr, size);
  const size_t chunk = 2 * kLargeBlock << std::min(chunks_.size(), kDoublings);
  budget_.spend(static_cast<int64_t>(chunk));
  next_ = chunks_.emplace_back(allocate(static_cast<int64_t>(chunk))).data;
  left_ = chunk - size;
  return std::exchange(next_, next_ + size);
}

inline void *Heap::take(size_t size) {
  size = (size + 7) & ~size_t{7};
  if (size > left_ || size >= kLargeBlock) [[unlikely]]
    return take_slowly(size);
  left_ -= size;
  return std::exchange(next_, next_ + size);
}

template <class T>
T *Heap::node() {
  if (node_count_ == UINT32_MAX) fail(TW_ERR_LIMIT, "its pickle holds too many containers");
  T *made = new (take(sizeof(T))) T;
  made->id = node_count_++;
  return made;
}

Value Heap::text(Kind kind, std::string_view text) {
  if (text.empty()) return {kind, ""};
  auto *chars = static_cast<char *>(take(text.size()));
  std::ranges::copy(text, chars);
  const std::string_view copy(chars, text.size());
  if (text.size() >= kLongText || text_count_ == UINT32_MAX) return {kind, copy};
  return Value::numbered(kind, copy, text_count_++);
}

Value Heap::long_text(Kind kind, Source text) {
  const auto size = static_cast<size_t>(text.size());
  return {kind, &long_texts_.emplace_back(std::move(text)), size};
}

Value Heap::container(Kind kind, Values items) {
  Node *made = node<Node>();
  // Most containers are small and never grow, so they get no spare capacity.
  if (items.size() <= kSmallContainer) {
    const auto size = static_cast<uint32_t>(items.size());
    made->items = {static_cast<Value *>(take(items.size_bytes())), size, size};
    for (uint32_t i = 0; i < size; ++i) made->items.data[i] = items[i];
  } else {
    append(made->items, items);
  }
  return {kind, made};
}

Value Heap::dict(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  const Value dict = container(Kind::Dict);
  for (const auto &[key, value] : entries) assign(dict, {Kind::String, key}, value);
  return dict;
}

Value Heap::sequence(const Dims &dims) {
  const Value tuple = container(Kind::Tuple);
  for (const int64_t value : dims) append(tuple.node().items, Value::of(value));
  return tuple;
}

Value Heap::global(std::string_view module, std::string_view name) {
  const Value value(new (take(sizeof(Global)))
                        Global{text(Kind::String, module).text(), text(Kind::String, name).text()});
  append(globals_, value);
  return value;
}

Value Heap::object(Object::Form form, Value callable, Value args) {
  Object *made = node<Object>();
  made->form = form;
  made->callable = callable;
  made->args = args;
  const Value value(Kind::Object, made);
  append(objects_, value);
  return value;
}

void Heap::grow(Array &array, size_t more) {
  const size_t capacity = std::max(array.size + more, size_t{array.capacity} * 2);
  if (capacity > UINT32_MAX) fail(TW_ERR_LIMIT, "a container in its pickle has too many items");
  if (array.capacity * sizeof(Value) >= kLargeBlock) {
    array.data = static_cast<Value *>(enlarge(array.data, capacity * sizeof(Value)));
    array.capacity = static_cast<uint32_t>(capacity);
    return;
  }
  const Array grown{static_cast<Value *>(take(capacity * sizeof(Value))), array.size,
                    static_cast<uint32_t>(capacity)};
  std::ranges::copy(array.values(), grown.data);
  array = grown;
}

void Heap::append(Array &array, Values values) {
  if (values.size() > array.capacity - array.size) grow(array, values.size());
  std::ranges::copy(values, array.data + array.size);
  array.size += static_cast<uint32_t>(values.size());
}

void Heap::release(Array &array) {
  if (array.capacity * sizeof(Value) >= kLargeBlock) {
    budget_.refund(static_cast<int64_t>(large_.extract(array.data).mapped().size));
  }
  array = {};
}

Source Heap::source_of(Value text) {
  if (text.long_text()) return text.long_text()->source;
  budget_.spend(std::ssize(text.text()));
  return Source(copy_of(text.text()));
}

}  // namespace tw::pickle
