// Checkpoints that a pickle holds as bytes, as skorch's pickles do. Each such value is replaced by
// a record that has both the bytes, for loading the whole value, and their decoded content, for
// naming the tensors.
#include <unordered_map>
#include <vector>

#include "checkpoint/document/values.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/index/members.h"
#include "checkpoint/pickle/literals.h"
#include "checkpoint/pickle/machine.h"
#include "checkpoint/pickle/side_table.h"

namespace tw {
namespace {

using pickle::Object;

// Returns `value` if it is bytes, its content if it is a BytesIO, and otherwise an absent value.
Value bytes_in(Value value) {
  if (!value.is(Kind::Object)) return value.is_bytes() ? value : Value();
  const Object &object = value.object();
  const std::string_view name = callable_of(value).name;
  const Value fields = name == "BytesIO"                    ? object.state
                       : name.starts_with("_create_string") ? object.args  // dill's BytesIO
                                                            : Value();
  const Value content = item_of(fields, 0);
  return content.is_bytes() ? content : Value();
}

bool starts_a_file(std::string_view start) {
  return may_be_checkpoint(start) || unread_compressor(start);
}

bool may_be_a_file(Value bytes) {
  if (!bytes.long_text()) return starts_a_file(bytes.text().substr(0, kSniffedBytes));
  const Source &source = bytes.long_text()->source;
  if (!bytes.is(Kind::Latin1)) return starts_a_file(source.peek(kSniffedBytes).chars());
  const Bytes front = source.peek(2 * kSniffedBytes);
  const bool splits_a_character = static_cast<unsigned char>(front.chars().back()) >= 0xC0;
  const std::optional<Bytes> start =
      pickle::decode_latin1(front.chars().substr(0, front.chars().size() - splits_a_character));
  return start && starts_a_file(start->chars());
}

// Visits each container once. The raw bytes of arrays and storages are never visited, since the
// search replaces each record by its meaning().
class Finder {
 public:
  explicit Finder(Document &document) : document_(document) {}

  void run(Value &root) {
    visit(root);
    while (!unvisited_.empty()) {
      const Value container = unvisited_.back();
      unvisited_.pop_back();
      visit_all(container.node().items, container.is(Kind::Dict));
      if (!container.is(Kind::Object)) continue;
      Object &object = container.object();
      visit_all(object.entries, true);
      for (Value *part : {&object.args, &object.kwargs, &object.state}) visit(*part);
    }
  }

 private:
  void visit_all(pickle::Array &array, bool has_keys) {
    for (uint32_t i = has_keys; i < array.size; i += 1 + has_keys) visit(array.data[i]);
  }

  void visit(Value &slot) {
    const Leaf *leaf = document_.leaf(meaning(slot));
    const Value value = leaf ? leaf->attributes : meaning(slot), bytes = bytes_in(value);
    if (bytes.present()) {
      if (const Value content = content_of(bytes); content.present()) slot = holder(value, content);
    } else if (has_members(value) && !std::exchange(visited_[value.node().id], true)) {
      unvisited_.push_back(value);
    }
  }

  Value holder(Value original, Value content) {
    pickle::Heap &heap = document_.heap;
    const Value made = heap.object(Object::Form::Call, original, heap.container(Kind::Tuple));
    made.object().role = Object::Role::Holder;
    made.object().interpreted = true;
    made.object().kwargs = content;
    return made;
  }

  // Returns the checkpoint inside `bytes`, or an absent value unless the bytes hold tensors.
  Value content_of(Value bytes) {
    if (static_cast<int64_t>(bytes.text_size()) < pickle::kSmallestFile) return {};
    if (!bytes.long_text() && !may_be_a_file(bytes)) return {};
    const void *identity =
        bytes.long_text() ? static_cast<const void *>(bytes.long_text()) : bytes.text().data();
    const auto [known, is_new] = contents_.try_emplace(identity);
    if (is_new && may_be_a_file(bytes)) known->second = open(bytes);
    return known->second;
  }

  Value open(Value bytes) {
    const std::optional<Source> file = pickle::bytes_of(bytes, document_.heap);
    if (!file) return {};
    if (const char *method = unread_compressor(file->peek(kSniffedBytes).chars())) {
      document_.warn(
          concat("a value is compressed with ", method,
                 ", and was not searched for tensors; unpack it, and open it by itself"));
      return {};
    }
    if (document_.parts_to_search) {
      document_.parts_to_search->push_back(*file);
      return {};
    }
    const Survey found = survey(*file, document_);
    if (!found.problem.empty()) {
      document_.report_loss(concat("a value of ", file->size(), " bytes has a checkpoint inside, ",
                                   "which was not read: ", found.problem));
    }
    if (!found.has_numbers || !found.problem.empty()) return {};
    const size_t first_leaf = document_.leaf_count();
    const Value root = read_bytes(*file, document_).root;
    const Nested nested(document_, kFileNesting);
    const Value content = open_embedded_files(root, document_);
    document_.mark_embedded(first_leaf);
    return content;
  }

  Document &document_;
  std::vector<Value> unvisited_;
  std::unordered_map<const void *, Value> contents_;
  pickle::SideTable<bool> visited_;
};

}  // namespace

Value open_embedded_files(Value root, Document &document) {
  if (std::exchange(document.has_bytes, false)) Finder(document).run(root);
  return root;
}

}  // namespace tw
