// What torch.save wrote before 1.6: five pickles in a row (a magic number, a version, a description
// of the machine, the value, and the storages' keys), and then each storage as a count and its
// elements. Those are little-endian whatever the description says.
#include <algorithm>

#include "checkpoint/formats.h"
#include "checkpoint/interpreter.h"
#include "checkpoint/name_table.h"
#include "checkpoint/pickle/machine.h"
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

// A storage's place follows from the sizes of those before it, so it is known only once the whole
// pickle has been interpreted.
struct Place {
  int64_t size, count;
  Bytes with_count{};
};

class LegacyStorages {
 public:
  std::shared_ptr<Storage> declare(std::string_view key, tw_dtype dtype, int64_t size) {
    if (dtype == TW_DTYPE_UNKNOWN) {
      fail(TW_ERR_UNSUPPORTED, "libtw doesn't know the type of the storage ", quote(key),
           ", and so can't find those after it; save the file again in torch's zip format");
    }
    const auto [index, added] = keys_.insert(key);
    if (added) {
      const auto place = std::make_shared<Place>(Place{size, size / info(dtype).size});
      places_.push_back(place);
      storages_.push_back(std::make_shared<Storage>([place] { return load(*place); }));
    }
    if (size != places_[index]->size) fail_damaged("the storage ", quote(key), " has two sizes");
    return storages_[index];
  }

  // Lays the storages out from `offset`, in the order of `keys`, and returns where they end.
  int64_t locate(const Bytes &file, int64_t offset, Values keys) {
    for (const Value key : keys) {
      const auto index = key.is_text() ? keys_.find(key.text()) : std::nullopt;
      if (!index || places_[*index]->with_count.data) {
        fail_damaged("its list of storages doesn't match its pickle");
      }
      Place &place = *places_[*index];
      if (place.size > file.size - offset - kCountBytes) {
        fail_truncated("it ends at byte ", file.size, ", inside the storage ", quote(key.text()));
      }
      place.with_count = file.slice(offset, kCountBytes + place.size);
      offset += place.with_count.size;
    }
    for (size_t i = 0; i < places_.size(); ++i) {
      if (!places_[i]->with_count.data)
        fail_damaged("the storage ", quote(keys_[i]), " is missing");
    }
    return offset;
  }

 private:
  static constexpr int64_t kCountBytes = 8;

  static Bytes load(const Place &place) {
    const auto count = Cursor(place.with_count.chars(), "a storage").read<int64_t>();
    if (count != place.count) {
      fail_damaged("its storage is marked as having ", count, " elements, not ", place.count);
    }
    return place.with_count.slice(kCountBytes, place.size);
  }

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

void read_torch_legacy(const Bytes &file, Document &document) {
  document.format = "torch-legacy";
  document.heap.keep(file);
  int64_t offset = 0;
  const auto rest = [&] { return file.slice(offset, file.size - offset).chars(); };
  const auto next_pickle = [&] {
    const pickle::Decoded decoded = pickle::decode(rest(), document.heap, document.limits);
    offset += decoded.size;
    return decoded.root;
  };
  next_pickle();  // the magic number
  if (const Value version = next_pickle();
      !version.is(Kind::Int) || version.integer() != kVersion) {
    fail_damaged("its format version is not ", kVersion);
  }
  next_pickle();  // the machine
  document.root = next_pickle();
  const Value keys = next_pickle();
  if (!keys.is(Kind::List)) fail_damaged("its list of storages is missing");

  LegacyStorages storages;
  Interpreter(document, {std::bind_front(&LegacyStorages::declare, &storages)}).run();
  offset = storages.locate(file, offset, keys.node().items.values());
  if (is_torch_legacy(rest())) {
    document.warnings.push_back("the file holds several saves, and only the first was read");
  } else if (!rest().empty()) {
    document.warnings.push_back(concat(rest().size(), " bytes after the checkpoint were ignored"));
  }
}

}  // namespace tw
