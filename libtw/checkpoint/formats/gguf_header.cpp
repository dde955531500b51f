#include "checkpoint/formats/gguf_header.h"

#include <algorithm>
#include <bit>

#include "checkpoint/document/name_table.h"
#include "checkpoint/document/values.h"
#include "checkpoint/input/source_cursor.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr int kMaxArrayDepth = 64;

enum class Type : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

// A count in the file is never trusted for an allocation. Each item that it announces takes some
// bytes, so a false count ends in an error at the end of the file.
class Parser {
 public:
  Parser(const Source &file, Document &document)
      : cursor_(file, "its header"), heap_(document.heap), limits_(document.limits) {}

  GgufHeader parse() {
    cursor_.take(4);
    check_version(cursor_.read<uint32_t>());
    const auto tensor_count = cursor_.read<uint64_t>(), key_count = cursor_.read<uint64_t>();
    GgufHeader header{heap_.container(Kind::Dict), {}, 0};
    NameTable keys;
    for (uint64_t i = 0; i < key_count; ++i) {
      const Value key = heap_.text(Kind::String, name());
      if (!keys.insert(key.text()).second)
        fail_damaged("its metadata has ", quote(key.text()), " twice");
      heap_.assign(header.metadata, key, value(type(), 0));
    }
    for (uint64_t i = 0; i < tensor_count; ++i) header.tensors.push_back(tensor());
    header.size = cursor_.position();
    return header;
  }

 private:
  static void check_version(uint32_t version) {
    if (version == 2 || version == 3) return;
    // Writers disagree on which numbers within a big-endian block are swapped.
    if (version != 0 && version % 0x1000000 == 0) {
      fail(TW_ERR_UNSUPPORTED,
           "this is a big-endian GGUF file; make it little-endian with gguf-convert-endian");
    }
    fail(TW_ERR_UNSUPPORTED, "this is version ", version, " of GGUF, and libtw reads 2 and 3; ",
         version < 2 ? "convert the model again" : "upgrade libtw");
  }

  std::string name() {
    const auto size = cursor_.read<uint64_t>();
    const std::string_view bytes = cursor_.take(size);
    if (size > static_cast<uint64_t>(limits_.max_name_bytes))
      fail_limit("a name is too long", "max_name_bytes", limits_.max_name_bytes);
    heap_.budget().spend(std::ssize(bytes));
    return utf8_or_latin1(bytes);
  }

  Type type() {
    const auto number = cursor_.read<uint32_t>();
    if (number > static_cast<uint32_t>(Type::F64))
      fail_damaged("its metadata has a value of the unknown type ", number);
    return static_cast<Type>(number);
  }

  template <class T>
  Value integer() {
    return Value::of(cursor_.read<T>());
  }

  Value value(Type of_type, int depth) {
    switch (of_type) {
      case Type::U8: return integer<uint8_t>();
      case Type::I8: return integer<int8_t>();
      case Type::U16: return integer<uint16_t>();
      case Type::I16: return integer<int16_t>();
      case Type::U32: return integer<uint32_t>();
      case Type::I32: return integer<int32_t>();
      case Type::I64: return integer<int64_t>();
      case Type::U64: {
        const auto number = cursor_.read<uint64_t>();
        return number > INT64_MAX ? heap_.text(Kind::BigInt, std::to_string(number))
                                  : Value::of(static_cast<int64_t>(number));
      }
      case Type::F32: return Value(double{std::bit_cast<float>(cursor_.read<uint32_t>())});
      case Type::F64: return Value(std::bit_cast<double>(cursor_.read<uint64_t>()));
      case Type::Bool: return Value::boolean(cursor_.read<uint8_t>() != 0);
      case Type::String: {
        // The tokens of some vocabularies are not UTF-8.
        const std::string_view text = cursor_.take(cursor_.read<uint64_t>());
        return heap_.text(is_utf8(text) ? Kind::String : Kind::String2, text);
      }
      case Type::Array: break;
    }
    if (depth == kMaxArrayDepth)
      fail(TW_ERR_LIMIT, "its metadata has arrays that are over ", kMaxArrayDepth, " levels deep");
    const Type item_type = type();
    const Value list = heap_.container(Kind::List);
    for (auto left = cursor_.read<uint64_t>(); left > 0; --left)
      heap_.append(list.node().items, value(item_type, depth + 1));
    return list;
  }

  GgufHeader::Entry tensor() {
    heap_.budget().spend(2 * sizeof(GgufHeader::Entry));
    GgufHeader::Entry entry{name(), {}, 0, 0};
    const auto ndim = cursor_.read<uint32_t>();
    if (ndim > TW_MAX_DIMS)
      fail_damaged("the tensor ", quote(entry.name), " has ", ndim, " dimensions");
    for (uint32_t i = 0; i < ndim; ++i) entry.shape.insert(0, cursor_.read<int64_t>());
    entry.type = cursor_.read<uint32_t>();
    entry.offset = cursor_.read<int64_t>();
    if (entry.offset < 0) fail_damaged("the offset of ", quote(entry.name), " is negative");
    with_context([&] { return concat("the tensor ", quote(entry.name)); },
                 [&] { check_shape(entry.shape, TW_FLOAT64); });
    return entry;
  }

  SourceCursor cursor_;
  pickle::Heap &heap_;
  const Limits &limits_;
};

}  // namespace

std::optional<int64_t> GgufHeader::integer(std::string_view key) const {
  const Value value = lookup_in_root(metadata, key);
  if (!value.present()) return std::nullopt;
  if (!value.is(Kind::Int)) fail_damaged("its ", key, " is not an integer");
  return value.integer();
}

GgufHeader read_gguf_header(const Source &file, Document &document) {
  return Parser(file, document).parse();
}

}  // namespace tw
