// What torch.save has written since 1.6, and torch.jit.save too: a zip whose one folder holds
// data.pkl, and data/KEY for each storage.
#include <algorithm>
#include <array>

#include "checkpoint/decode.h"
#include "checkpoint/formats/formats.h"
#include "checkpoint/interpreter.h"
#include "checkpoint/pickle/machine.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

// Anything may be called data.pkl. torch's stands alone or beside its own records.
bool has_company(const Archive &archive, std::string_view pickle_name) {
  const std::string_view folder = pickle_name.substr(0, pickle_name.size() - kPickleName.size());
  const auto is_there = [&](const char *name) {
    return archive.find(concat(folder, name)).has_value();
  };
  if (archive.count() == 1 ||
      std::ranges::any_of(std::array{"version", ".data/version", "byteorder", ".format_version"},
                          is_there))
    return true;
  const std::string storages = concat(folder, "data/");
  for (size_t member = 0; member < std::min<size_t>(archive.count(), 16); ++member) {
    if (archive.name(member).starts_with(storages)) return true;
  }
  return false;
}

// A pickle that is mostly arrays is tensor data, which opening leaves unread and so unverified.
// Returns the root, and whether the pickle is verified.
std::pair<Value, bool> read_pickle(const Source &record, Document &document) {
  pickle::Decoded decoded;
  try {
    decoded = pickle::decode(record, document.heap, document.limits);
  } catch (const Error &) {
    record.verify();  // a failed checksum is the better explanation
    throw;
  }
  const bool verifies = decoded.long_text_bytes < std::max<int64_t>(record.size() / 2, 1 << 20);
  verifies ? record.verify() : document.unverified_pickles.push_back(record);
  return {decoded.root, verifies};
}

// A storage's tensors are only as right as the pickle that lays them out.
Source after_verifying(const Source &pickle, const Source &storage) {
  return Source::decoded(storage.size(), [=] {
    pickle.verify();
    return storage.copy();
  });
}

}  // namespace

// The folder can have any name, so the outermost data.pkl marks it.
std::optional<size_t> find_torch_pickle(const Archive &archive, Document &document) {
  std::vector<size_t> found;
  for (size_t member = 0; member < archive.count(); ++member) {
    const std::string_view name = archive.name(member);
    if (name.ends_with("/.data/extern_modules")) {
      fail(
          TW_ERR_UNSUPPORTED,
          "this is a torch.package, which holds code; load it with torch, and save its state_dict");
    }
    if ((name == kPickleName || name.ends_with("/data.pkl")) && has_company(archive, name))
      found.push_back(member);
  }
  if (found.empty()) return std::nullopt;
  const size_t outermost = std::ranges::min(
      found, {}, [&](size_t member) { return std::ranges::count(archive.name(member), '/'); });
  if (found.size() > 1) {
    document.warn(concat("the archive holds ", found.size(), " checkpoints, and only ",
                         quote(archive.name(outermost)), " was read"));
  }
  return outermost;
}

bool is_big_endian(const Archive &archive, std::string_view folder) {
  const std::optional<size_t> member = archive.find(concat(folder, "byteorder"));
  if (!member) return false;
  const std::string order(archive.size(*member) <= 8 ? archive.read(*member).chars() : "");
  if (order != "little" && order != "big") fail_damaged("its byteorder record is not readable");
  return order == "big";
}

Value read_torch_archive(const Archive &archive, size_t pickle_member, Document &document) {
  const std::string_view pickle_name = archive.name(pickle_member);
  const std::string_view folder = pickle_name.substr(0, pickle_name.size() - kPickleName.size());
  const bool big_endian = is_big_endian(archive, folder);
  if (archive.size(pickle_member) > document.limits.max_pickle_bytes) {
    fail_limit("its pickle is too large", "max_pickle_bytes", document.limits.max_pickle_bytes);
  }
  const size_t first_object = document.heap.objects().size();
  const Source pickle = archive.open(pickle_member);
  const std::pair read = read_pickle(pickle, document);
  const bool verified = read.second;

  std::vector<std::shared_ptr<Storage>> opened(archive.count());
  std::string name = concat(folder, "data/");
  const size_t prefix_size = name.size();
  const auto find = [&](std::string_view key, tw_dtype dtype,
                        int64_t size) -> std::shared_ptr<Storage> {
    name.resize(prefix_size);
    const std::optional<size_t> member = archive.find(name += key);
    if (document.salvage && (!member || archive.size(*member) < size)) return nullptr;
    if (!member) fail_damaged("the storage ", quote(name), " is missing");
    if (archive.size(*member) < size) {
      fail_damaged("the storage ", quote(name), " is too short: it has ", archive.size(*member),
                   " bytes of ", size);
    }
    std::shared_ptr<Storage> &storage = opened[*member];
    if (storage) return storage;
    const Source record = archive.open(*member);
    storage = std::make_shared<Storage>(verified ? record : after_verifying(pickle, record));
    return big_endian ? storage = byte_swapped(storage, dtype) : storage;
  };
  Interpreter(document, {find, big_endian, pickle}).run(first_object);
  if (archive.find(concat(folder, "constants/0"))) {
    document.warn(
        "some tensors are constants of its TorchScript code, as all are once it is frozen; they "
        "have no names, and are not listed");
  }
  return read.first;
}

}  // namespace tw
