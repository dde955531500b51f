// What a pickle holds, as plain data. A class, a call and an instance are inert records.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tw::pickle {

enum class Kind : uint8_t {
  Absent,  // the lack of a value, as distinct from Python's None
  None,
  Bool,
  Int,
  Float,
  // The kinds from BigInt to Latin1 have text().
  BigInt,   // in decimal
  String,   // UTF-8, checked only if it is short: see Heap::kLongText
  String2,  // Python 2's str, which may be text or bytes
  Bytes,
  ByteArray,
  Latin1,  // bytes, still written as the UTF-8 of their Latin-1 characters
  // The kinds from Tuple to Object have a node().
  Tuple,
  List,
  Dict,  // keys and values alternate
  Set,
  FrozenSet,
  Object,
  Global,
  // A number whose meaning is up to the pickle's interpreter. The decoder never makes one.
  Foreign,
};

struct Node;
struct Object;
struct Global;
class LongText;

// A Value is two words, and is copied freely. Whatever it points to lives in a Heap.
class Value {
 public:
  constexpr Value() = default;
  static Value none() { return {Kind::None, 0}; }
  static Value boolean(bool value) { return {Kind::Bool, value}; }
  static Value of(int64_t value) { return {Kind::Int, value}; }
  static Value foreign(size_t number) { return {Kind::Foreign, static_cast<int64_t>(number)}; }
  // Makes short text with a number, which a SideTable can use as an index.
  static Value numbered(Kind kind, std::string_view text, uint32_t number) {
    Value value(kind, text);
    value.header_ |= kIsNumbered | uint64_t{number} << 32;
    return value;
  }
  explicit Value(double value) : header_(tag(Kind::Float)), real_(value) {}
  Value(Kind kind, std::string_view text)
      : header_(tag(kind) | text.size() << kSizeShift), chars_(text.data()) {}
  Value(Kind kind, const LongText *text, size_t size)
      : header_(tag(kind) | kIsLong | size << kSizeShift), long_text_(text) {}
  Value(Kind kind, Node *node) : header_(tag(kind)), node_(node) {}
  explicit Value(const Global *global) : header_(tag(Kind::Global)), global_(global) {}

  Kind kind() const { return static_cast<Kind>(header_ & 0xFF); }
  bool is(Kind kind) const { return this->kind() == kind; }
  bool present() const { return !is(Kind::Absent); }
  bool is_true() const { return is(Kind::Bool) && integer_; }
  bool is_text() const { return is(Kind::String) || is(Kind::String2); }
  bool is_text(std::string_view expected) const {
    return is_text() && text_size() == expected.size() && text() == expected;
  }
  bool is_bytes() const { return kind() >= Kind::String2 && kind() <= Kind::Latin1; }
  bool has_node() const { return kind() >= Kind::Tuple && kind() <= Kind::Object; }

  // Each accessor is valid only for the kinds that hold such content.
  int64_t integer() const { return integer_; }
  double real() const { return real_; }
  size_t text_size() const {
    return (header_ & kIsNumbered ? header_ & UINT32_MAX : header_) >> kSizeShift;
  }
  std::optional<uint32_t> text_number() const {
    return header_ & kIsNumbered ? std::optional<uint32_t>(header_ >> 32) : std::nullopt;
  }
  // Long text is read from the file at the first call, which can throw, and is then kept.
  std::string_view text() const {
    return header_ & kIsLong ? read_long_text() : std::string_view(chars_, text_size());
  }
  const LongText *long_text() const { return header_ & kIsLong ? long_text_ : nullptr; }
  // The same text, still unread, as another kind.
  Value as(Kind kind) const {
    Value other = *this;
    other.header_ = (header_ & ~uint64_t{0xFF}) | tag(kind);
    return other;
  }
  Node &node() const { return *node_; }
  Object &object() const;
  const Global &global() const { return *global_; }

 private:
  Value(Kind kind, int64_t integer) : header_(tag(kind)), integer_(integer) {}
  Value(Kind kind, int integer) : Value(kind, int64_t{integer}) {}
  static constexpr uint64_t tag(Kind kind) { return static_cast<uint64_t>(kind); }
  std::string_view read_long_text() const;

  static constexpr uint64_t kIsLong = 1 << 8, kIsNumbered = 1 << 9, kSizeShift = 10;
  uint64_t header_ = 0;  // the kind, kIsLong, kIsNumbered, the text's size and the text's number
  union {
    int64_t integer_ = 0;
    double real_;
    const char *chars_;
    const LongText *long_text_;
    Node *node_;
    const Global *global_;
  };
};

using Values = std::span<const Value>;

// An array that grows through Heap::append().
struct Array {
  Value *data = nullptr;
  uint32_t size = 0, capacity = 0;

  Values values() const { return {data, size}; }
};

struct Node {
  Array items{};
  uint32_t id = 0;  // counts from 0 in each heap, and indexes SideTables
};

struct Global {
  std::string_view module, name;
  mutable const void *note = nullptr;  // where an interpreter caches its rule for this global
};

// A record of an object that Python would have made by a call. `items` holds what was appended to
// the object.
struct Object : Node {
  enum class Form : uint8_t { Call, Instance, PersistentId };
  // What an interpreter found the object to be. A Mapping or a Sequence is a container with nothing
  // but its entries or items. An Opaque object's fields are only bookkeeping. A Holder replaces
  // bytes that contain a checkpoint: its `callable` is the value that was saved, and its `kwargs`
  // is the checkpoint's content.
  enum class Role : uint8_t { Unknown, Mapping, Sequence, Opaque, Holder };

  Form form = Form::Call;
  Role role = Role::Unknown;
  bool interpreted = false;
  Value callable{};
  Value args{};  // a tuple, or the persistent id
  Value kwargs{};
  Value state{};
  Array entries{};  // keys and values that were assigned, alternating
  Value meaning{};  // what an interpreter found that the object stands for
};

inline Object &Value::object() const { return static_cast<Object &>(*node_); }

// Returns what an interpreted object stands for, or else `value` itself.
inline Value meaning(Value value) {
  return value.is(Kind::Object) && value.object().meaning.present() ? value.object().meaning
                                                                    : value;
}

}  // namespace tw::pickle
