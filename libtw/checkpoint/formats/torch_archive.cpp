// What torch.save has written since 1.6, and torch.jit.save too: a zip whose one folder holds
// data.pkl, and data/KEY for each storage. TorchScript adds constants.pkl, and the lite interpreter
// bytecode.pkl, each with a folder of storages too.
#include <algorithm>
#include <array>
#include <unordered_set>

#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/unread.h"
#include "checkpoint/quantized/config.h"
#include "checkpoint/rules/interpreter.h"
#include "checkpoint/tensors/decode.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

// Whether a data.pkl is torch's, since any file may have that name. torch's is either the only
// member, or lies beside torch's other records.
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

// Returns the pickle's root, and whether the pickle was verified. A pickle that consists mostly of
// arrays is tensor data, which opening leaves unread and so unverified.
std::pair<Value, bool> read_pickle(const Source &record, Document &document) {
  pickle::Decoded decoded;
  try {
    decoded = decode_pickle(record, document);
  } catch (const Error &) {
    // A failed checksum would explain the error better. A deflated record was verified when it was
    // inflated.
    if (record.access() != Access::Sequential) record.verify();
    throw;
  }
  const bool verifies = decoded.long_text_bytes < std::max<int64_t>(record.size() / 2, 1 << 20);
  verifies ? record.verify() : document.unverified_pickles.push_back(record);
  return {decoded.root, verifies};
}

// Wraps a storage so that reading it first verifies the pickle, which gives its tensors' layouts.
Source after_verifying(const Source &pickle, const Source &storage) {
  return Source::decoded(storage.size(), [=] {
    pickle.verify();
    return storage.copy();
  });
}

class Reader {
 public:
  Reader(const Archive &archive, std::string_view folder, Document &document)
      : archive_(archive),
        folder_(folder),
        document_(document),
        big_endian_(is_big_endian(archive, folder)),
        opened_(archive.count()) {}

  Value read(size_t pickle) {
    const Value root = value_in(pickle, "data/");
    if (const std::optional<size_t> member = archive_.find(concat(folder_, "constants.pkl")))
      add_constants(root, constants_in(*member), document_);
    quantized::read_scheme_record(archive_, folder_, document_);
    report_members(archive_, document_, [&](size_t member) { return use_of(member); });
    return root;
  }

 private:
  MemberUse use_of(size_t member) const {
    if (opened_[member]) return MemberUse::Accounted;
    // torch's own records include a trace's sample inputs.
    return use_by_name(archive_.name(member), folder_, {"data/", "constants/", "bytecode/"},
                       {"data.pkl", "constants.pkl", "bytecode.pkl", "code/", "traced_inputs",
                        "mobile_debug", "version", "byteorder", ".data/"});
  }

  // TorchScript code refers to item N of the constants tuple as cN.
  Value constants_in(size_t member) {
    pickle::Heap &heap = document_.heap;
    const Value constants = heap.container(Kind::Dict);
    const Values items = items_in(value_in(member, "constants/"));
    for (size_t i = 0; i < items.size(); ++i)
      heap.assign(constants, heap.text(Kind::String, concat("c", i)), items[i]);
    if (const std::vector<Value> more = tensors_of_bytecode(); !more.empty())
      heap.assign(constants, {Kind::String, "bytecode"}, heap.container(Kind::List, more));
    return constants;
  }

  // Returns the tensors of bytecode.pkl whose storages no other pickle refers to. Since version 5,
  // the bytecode shares the constants' storages, and so it seldom needs to be read.
  std::vector<Value> tensors_of_bytecode() {
    const std::optional<size_t> bytecode = archive_.find(concat(folder_, "bytecode.pkl"));
    bool has_own_folder = false, is_needed = false;
    std::unordered_set<const Storage *> shared;
    for (size_t member = 0; bytecode && member < archive_.count(); ++member) {
      shared.insert(opened_[member].get());
      if (use_of(member) != MemberUse::Storage || archive_.name(member).ends_with('/')) continue;
      is_needed = true;
      has_own_folder |= archive_.name(member).substr(folder_.size()).starts_with("bytecode/");
    }
    if (!is_needed) return {};
    const size_t first = document_.leaf_count();
    value_in(*bytecode, has_own_folder ? "bytecode/" : "constants/");
    std::vector<Value> tensors;
    for (size_t number = first; number < document_.leaf_count(); ++number) {
      const Leaf &leaf = *document_.leaf(Value::foreign(number));
      if (!leaf.is_storage && !shared.contains(leaf.storage.get()))
        tensors.push_back(Value::foreign(number));
    }
    return tensors;
  }

  // `storages` is the folder of the pickle's storages.
  Value value_in(size_t pickle_member, std::string_view storages) {
    if (archive_.size(pickle_member) > document_.limits.max_pickle_bytes) {
      fail_limit("its pickle is too large", "max_pickle_bytes", document_.limits.max_pickle_bytes);
    }
    const size_t first_object = document_.heap.objects().size();
    const Source pickle = archive_.open(pickle_member);
    const std::pair read = read_pickle(pickle, document_);
    const bool verified = read.second;

    std::string name = concat(folder_, storages);
    const size_t prefix_size = name.size();
    const auto find = [&](std::string_view key, tw_dtype dtype,
                          int64_t size) -> std::shared_ptr<Storage> {
      name.resize(prefix_size);
      const std::optional<size_t> member = archive_.find(name += key);
      if (document_.salvage && (!member || archive_.size(*member) < size)) return nullptr;
      if (!member) fail_damaged("the storage ", quote(name), " is missing");
      if (archive_.size(*member) < size) {
        fail_damaged("the storage ", quote(name), " is too short: it has ", archive_.size(*member),
                     " bytes of ", size);
      }
      std::shared_ptr<Storage> &storage = opened_[*member];
      if (storage) return storage;
      const Source record = archive_.open(*member);
      storage = std::make_shared<Storage>(verified ? record : after_verifying(pickle, record));
      return big_endian_ ? storage = byte_swapped(storage, dtype) : storage;
    };
    Interpreter(document_, {find, big_endian_, pickle}).run(first_object);
    return read.first;
  }

  const Archive &archive_;
  const std::string_view folder_;
  Document &document_;
  const bool big_endian_;
  std::vector<std::shared_ptr<Storage>> opened_;
};

}  // namespace

// The archive's top folder can have any name, so the outermost data.pkl identifies it.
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
    document.report_loss(concat("the archive holds ", found.size(), " checkpoints, and only ",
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
  return Reader(archive, folder, document).read(pickle_member);
}

// A module with its own __getstate__ may have a state that is not a dict.
void add_constants(Value module, Value constants, Document &document) {
  if (constants.node().items.size == 0) return;
  if (!module.is(Kind::Object) || module.object().meaning.present())
    return document.report_loss("the constants of its code belong to no module, and are left out");
  pickle::Object &object = module.object();
  Value &fields = object.state.is(Kind::Dict) ? object.state : object.kwargs;
  if (!fields.is(Kind::Dict)) fields = document.heap.container(Kind::Dict);
  document.heap.assign(fields, {Kind::String, "CONSTANTS"}, constants);
}

}  // namespace tw
