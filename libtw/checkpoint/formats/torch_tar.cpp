// torch's first container, a tar. Its members `storages` and `tensors` each hold a count and then
// that many entries, and each entry is a small pickle followed by raw fields. The member `pickle`
// refers to the entries by number.
#include <charconv>
#include <map>

#include "checkpoint/formats/formats.h"
#include "checkpoint/input/source_cursor.h"
#include "checkpoint/rules/interpreter.h"

namespace tw {
namespace {

SourceCursor verified(const Source &member) {
  SourceCursor cursor(member, "a member of the tar");
  member.verify();
  return cursor;
}

class Objects {
 public:
  explicit Objects(Document &document) : document_(document) {}

  void read_storages(const Source &member) {
    SourceCursor cursor = verified(member);
    for (int64_t left = next_count(cursor); left > 0; --left) {
      const Values fields = next_triple(cursor);
      const tw_dtype dtype = dtype_of_class(fields[2].global().name, "Storage");
      if (dtype == TW_DTYPE_UNKNOWN) fail_damaged("a storage in the tar is of no known type");
      const View layout = c_order_view(nullptr, dtype, {cursor.read<int64_t>()});
      auto storage = std::make_shared<Storage>(cursor.skip(layout.byte_count()));
      storage->require_alignment(layout.item_size());
      by_key_[fields[0].integer()] =
          document_.add({.layout = layout, .storage = storage, .is_storage = true});
    }
    // Each view is (its key, its storage's key, offset, count).
    for (const Value view : items_in(next_pickle(cursor, document_))) {
      const Dims fields = dims_of(view).value_or(Dims());
      if (fields.size() != 4) fail_damaged("a view of a storage is malformed");
      Leaf leaf = within(Value::of(fields[1]), fields[2], {fields[3]}, {1});
      leaf.is_storage = true;
      by_key_[fields[0]] = document_.add(std::move(leaf));
    }
  }

  void read_tensors(const Source &member) {
    SourceCursor cursor = verified(member);
    for (int64_t left = next_count(cursor); left > 0; --left) {
      const Values fields = next_triple(cursor);
      const auto ndim = static_cast<int32_t>(cursor.read<int64_t>());  // the upper half is padding
      Dims shape, strides;
      for (Dims *dims : {&shape, &strides}) {
        for (int dim = 0; dim < ndim; ++dim) dims->push_back(cursor.read<int64_t>());
      }
      const auto offset = cursor.read<int64_t>();
      // A tensor with no dimensions was empty, and might have no storage.
      const tw_dtype dtype = dtype_of_class(fields[2].global().name, "Tensor");
      if (dtype == TW_DTYPE_UNKNOWN) fail_damaged("a tensor in the tar is of no known type");
      by_key_[fields[0].integer()] =
          document_.add(ndim > 0 ? within(fields[1], offset, shape, strides)
                                 : Leaf::computed(dtype, {0}, [](const View &) {}));
    }
  }

  // A persistent id is either a key in decimal, or (class, the class's file, the class's source).
  Value resolve(Value id) const {
    if (const Values fields = items_in(id); !fields.empty() && fields[0].is(Kind::Global))
      return fields[0];
    int64_t key = -1;
    if (id.is_text()) std::from_chars(id.text().data(), id.text().data() + id.text().size(), key);
    return find(id.is_text() ? Value::of(key) : id);
  }

 private:
  int64_t next_count(SourceCursor &cursor) {
    const Value count = next_pickle(cursor, document_);
    if (!count.is(Kind::Int)) fail_damaged("a count in the tar is malformed");
    return count.integer();
  }

  // Reads an entry's pickle, which is (key, device or storage key, class).
  Values next_triple(SourceCursor &cursor) {
    const Values fields = items_in(next_pickle(cursor, document_));
    if (fields.size() != 3 || !fields[0].is(Kind::Int) || !fields[2].is(Kind::Global))
      fail_damaged("an entry in the tar is malformed");
    return fields;
  }

  Value find(Value key) const {
    const auto found = key.is(Kind::Int) ? by_key_.find(key.integer()) : by_key_.end();
    if (found == by_key_.end()) fail_damaged("a tensor or a storage is missing from the tar");
    return found->second;
  }

  Leaf within(Value key, int64_t offset, const Dims &shape, const Dims &strides) const {
    const Leaf &source = *document_.leaf(find(key));
    if (!source.is_storage) fail_damaged("a tensor in the tar lies in no storage");
    return document_.strided({nullptr, source.layout.dtype, shape, strides}, offset, source.storage,
                             source.offset, source.layout.byte_count());
  }

  Document &document_;
  std::map<int64_t, Value> by_key_;
};

}  // namespace

std::optional<Value> read_torch_tar(const Archive &archive, Document &document) {
  const auto storages = archive.find("storages"), tensors = archive.find("tensors"),
             value = archive.find("pickle");
  if (!value || !archive.find("sys_info")) return std::nullopt;
  if (!storages || !tensors) fail_damaged("its storages or its tensors are missing");
  const size_t first_object = document.heap.objects().size();
  Objects objects(document);
  objects.read_storages(archive.open(*storages));
  objects.read_tensors(archive.open(*tensors));
  SourceCursor cursor = verified(archive.open(*value));
  const Value root = next_pickle(cursor, document);
  Interpreter(document,
              {.find = nullptr, .resolve_id = std::bind_front(&Objects::resolve, &objects)})
      .run(first_object);
  return root;
}

}  // namespace tw
