// What torch.save has written since 1.6: a zip whose one folder holds data.pkl, and data/KEY for
// each storage.
#include <algorithm>

#include "checkpoint/decode.h"
#include "checkpoint/formats.h"
#include "checkpoint/interpreter.h"
#include "checkpoint/pickle/machine.h"
#include "checkpoint/zip.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

// The folder can have any name, so the outermost data.pkl marks it.
size_t find_pickle(const Zip &zip, Document &document) {
  std::vector<size_t> found;
  for (size_t record = 0; record < zip.count(); ++record) {
    const std::string_view name = zip.name(record);
    if (name == kPickleName || name.ends_with("/data.pkl")) found.push_back(record);
  }
  if (found.empty()) {
    fail(TW_ERR_FORMAT, "this is a zip, but not a PyTorch checkpoint: it has no data.pkl",
         zip.count() == 0 ? "" : concat(", and starts with ", quote(zip.name(0))),
         "; if a checkpoint is among its files, unzip that first");
  }
  const size_t outermost = std::ranges::min(
      found, {}, [&](size_t record) { return std::ranges::count(zip.name(record), '/'); });
  if (found.size() > 1) {
    document.warnings.push_back(concat("the zip holds ", found.size(), " checkpoints, and only ",
                                       quote(zip.name(outermost)), " was read"));
  }
  return outermost;
}

bool is_big_endian(const Zip &zip, const std::string &folder) {
  const std::optional<size_t> record = zip.find(folder + "byteorder");
  if (!record) return false;
  const std::string order(zip.size(*record) <= 8 ? zip.read(*record).chars() : "");
  if (order != "little" && order != "big") fail_damaged("its byteorder record is not readable");
  return order == "big";
}

Value read_pickle(const Zip &zip, size_t record, Document &document) {
  if (zip.size(record) > document.limits.max_pickle_bytes) {
    fail_limit("its pickle is too large", "max_pickle_bytes", document.limits.max_pickle_bytes);
  }
  const Bytes bytes = zip.read(record);
  document.heap.keep(bytes);
  pickle::Decoded decoded;
  try {
    decoded = pickle::decode(bytes.chars(), document.heap, document.limits);
  } catch (const Error &) {
    zip.verify(record, bytes);  // a failed checksum is the better explanation
    throw;
  }
  // A pickle that is mostly arrays is tensor data, which opening leaves untouched.
  if (decoded.long_text_bytes < std::max<int64_t>(bytes.size / 2, 1 << 20))
    zip.verify(record, bytes);
  return decoded.root;
}

}  // namespace

void read_torch_zip(const Bytes &file, Document &document) {
  document.format = "torch-zip";
  const auto zip = std::make_shared<const Zip>(file);
  const size_t pickle_record = find_pickle(*zip, document);
  const std::string_view pickle_name = zip->name(pickle_record);
  const std::string folder(pickle_name.substr(0, pickle_name.size() - kPickleName.size()));
  const bool big_endian = is_big_endian(*zip, folder);
  document.root = read_pickle(*zip, pickle_record, document);

  std::vector<std::shared_ptr<Storage>> opened(zip->count());
  std::string name;
  const auto find = [&](std::string_view key, tw_dtype dtype, int64_t size) {
    const std::optional<size_t> record = zip->find(name.assign(folder).append("data/").append(key));
    if (!record) fail_damaged("the storage ", quote(name), " is missing from the zip");
    if (zip->size(*record) < size) {
      fail_damaged("the storage ", quote(name), " is too short: it has ", zip->size(*record),
                   " bytes of ", size);
    }
    std::shared_ptr<Storage> &storage = opened[*record];
    if (storage) return storage;
    storage = std::make_shared<Storage>([zip, index = *record] { return zip->read(index); });
    if (big_endian && info(dtype).size > 1) {
      storage =
          changed_copy(storage, [dtype](const Bytes &bytes) { swap_byte_order(bytes, dtype); });
    }
    return storage;
  };
  Interpreter(document, {find, big_endian}).run();
}

}  // namespace tw
