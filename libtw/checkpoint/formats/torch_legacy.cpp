// What torch.save wrote before 1.6: five pickles in a row (a magic number, a version, a description
// of the machine, the value, and the storages' keys), and then each storage as a count and its
// elements. Those are little-endian whatever the description says.
#include <algorithm>

#include "checkpoint/document/name_table.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/rules/interpreter.h"
#include "core/text.h"

namespace tw {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kVersion = 1001;

// The magic number's pickle in each protocol, up to its last digit.
constexpr std::string_view kStarts[] = {
    "L119547037146038801333356"sv,
    "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"sv,
    "\x80\x03\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"sv,
    "\x80\x04\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"sv,
    "\x80\x04\x95\x0d\0\0\0\0\0\0\0\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"sv,
    "\x80\x05\x95\x0d\0\0\0\0\0\0\0\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"sv,
};

constexpr int64_t kCountBytes = 8;

// A storage's elements in the file. Their offset follows from the sizes of the storages before
// them, so it is known only once the whole pickle has been interpreted.
struct Place : Medium {
  Place(int64_t bytes, int64_t elements, Access file) : size(bytes), count(elements), kind(file) {}

  Access access() const override { return kind; }
  Bytes peek(int64_t offset, int64_t wanted) const override {
    return elements().from(offset).peek(wanted);
  }
  Bytes unverified(int64_t offset, int64_t wanted) const override {
    return elements().slice(offset, wanted).unverified();
  }
  Bytes read(int64_t offset, int64_t wanted) const override {
    verify();
    return unverified(offset, wanted);
  }
  void stream(int64_t offset, int64_t wanted, const Sink &sink) const override {
    verify();
    Medium::stream(offset, wanted, sink);
  }
  void verify() const override { elements().verify(); }

  Source elements() const {
    if (with_count.size() == 0) fail(TW_ERR_FORMAT, kLost);
    if (!counted) {
      const auto found = little_endian<int64_t>(with_count.peek(kCountBytes).chars());
      if (found != count)
        fail_damaged("its storage is marked as having ", found, " elements, not ", count);
      counted = true;
    }
    return with_count.from(kCountBytes);
  }

  const int64_t size, count;
  const Access kind;
  bool listed = false;
  Source with_count;  // empty if the file ends before the storage does
  mutable std::atomic<bool> counted = false;
};

class LegacyStorages {
 public:
  explicit LegacyStorages(const Source &file) : file_(file) {}

  std::shared_ptr<Storage> declare(std::string_view key, tw_dtype dtype, int64_t size) {
    if (dtype == TW_DTYPE_UNKNOWN) {
      fail(TW_ERR_UNSUPPORTED, "libtw doesn't know the type of the storage ", quote(key),
           ", and so can't find those after it; save the file again in torch's zip format");
    }
    const auto [index, added] = keys_.insert(key);
    if (added) {
      const auto place = std::make_shared<Place>(size, size / info(dtype).size, file_.access());
      places_.push_back(place);
      storages_.push_back(std::make_shared<Storage>(Source(place, size)));
    }
    if (size != places_[index]->size) fail_damaged("the storage ", quote(key), " has two sizes");
    return storages_[index];
  }

  // Lays the storages out from `offset`, in the order of `keys`, and returns where they end.
  int64_t locate(int64_t offset, Values keys, bool salvage) {
    for (const Value key : keys) {
      const auto index = key.is_text() ? keys_.find(key.text()) : std::nullopt;
      if (!index || std::exchange(places_[*index]->listed, true)) {
        fail_damaged("its list of storages doesn't match its pickle");
      }
      Place &place = *places_[*index];
      if (place.size <= file_.size() - offset - kCountBytes) {
        place.with_count = file_.slice(offset, kCountBytes + place.size);
        offset += place.with_count.size();
      } else if (salvage) {
        offset = file_.size();
      } else {
        fail_truncated("it ends at byte ", file_.size(), ", inside the storage ",
                       quote(key.text()));
      }
    }
    for (size_t i = 0; i < places_.size(); ++i) {
      if (!places_[i]->listed) fail_damaged("the storage ", quote(keys_[i]), " is missing");
    }
    return offset;
  }

 private:
  const Source &file_;
  NameTable keys_;
  std::vector<std::shared_ptr<Place>> places_;
  std::vector<std::shared_ptr<Storage>> storages_;
};

}  // namespace

bool is_torch_legacy(std::string_view file) {
  // A file that ends inside the magic number counts, so that it is reported as truncated.
  return !file.empty() && std::ranges::any_of(kStarts, [&](std::string_view start) {
    return start.starts_with(file.substr(0, start.size()));
  });
}

Value read_torch_legacy(const Source &file, Document &document) {
  const size_t first_object = document.heap.objects().size();
  SourceCursor cursor(file, "its pickle");
  next_pickle(cursor, document);  // the magic number
  if (const Value version = next_pickle(cursor, document);
      !version.is(Kind::Int) || version.integer() != kVersion) {
    fail_damaged("its format version is not ", kVersion);
  }
  next_pickle(cursor, document);  // the description of the machine
  const Value root = next_pickle(cursor, document);
  const Value keys = next_pickle(cursor, document);
  if (!keys.is(Kind::List)) fail_damaged("its list of storages is missing");

  LegacyStorages storages(file);
  Interpreter(document, {std::bind_front(&LegacyStorages::declare, &storages)}).run(first_object);
  const int64_t end =
      storages.locate(cursor.position(), keys.node().items.values(), document.salvage);
  report_tail(file.from(end), document);
  return root;
}

}  // namespace tw
