#include "checkpoint/quantized/config.h"

#include "checkpoint/document/json.h"
#include "checkpoint/document/values.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw::quantized {
namespace {

constexpr int64_t kLargestFile = 64 << 20;

// A file that a quantizer writes beside the weights. Older releases left config.json unchanged, and
// didn't name their method.
struct Sidecar {
  const char *file;
  std::string_view method;
  std::string_view section{};  // the key of the config, if it is not the whole file
};

constexpr Sidecar kSidecars[] = {
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
    {"hf_quant_config.json", "modelopt", "quantization"},
    {"quantization_config.json", ""},
};

// AutoAWQ's first names for two settings, each with the name that transformers gives it.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"w_bit", "bits"}, {"q_group_size", "group_size"}};

// A pickle may hold a config as an instance of one of transformers' classes.
Value as_dict(Value value) {
  if (mapping_of(value)) return value;
  return mapping_of(state_of(value)) ? state_of(value) : Value();
}

// Returns the quantization config within a model's config, or an absent value.
Value config_within(Value model) {
  for (const std::string_view section : {"", "text_config", "llm_config", "language_config"}) {
    const Value part = section.empty() ? model : lookup_in_root(model, section);
    for (const std::string_view key : {kConfigKey, std::string_view("compression_config")}) {
      if (const Value config = as_dict(lookup_in_root(part, key)); config.present()) return config;
    }
  }
  return {};
}

// Returns an absent value if there is no such file.
Value read_json(const std::string &folder, const char *name, pickle::Heap &heap) {
  const std::optional<os::FileInfo> file = os::file_info(folder + name);
  if (!file || file->is_folder) return {};
  if (file->size > kLargestFile) fail(TW_ERR_FORMAT, "its ", name, " is too large for a config");
  // A pipe has no size, and reading one could block.
  if (file->size == 0) fail(TW_ERR_FORMAT, "its ", name, " is empty");
  const std::optional<std::string> text = os::read_text(folder + name);
  if (!text) fail(TW_ERR_IO, "its ", name, " can't be read");
  try {
    return decode_json(*text, name, heap);
  } catch (const Error &error) {
    if (error.status() != TW_ERR_FORMAT) throw;
    fail(TW_ERR_FORMAT, "its ", name, " is not valid JSON");
  }
}

Value read_sidecar(const std::string &folder, const Sidecar &sidecar, pickle::Heap &heap) {
  Value config = read_json(folder, sidecar.file, heap);
  if (const Value section = lookup_in_root(config, sidecar.section); section.is(Kind::Dict))
    config = section;
  if (!config.is(Kind::Dict)) return {};
  const auto set_default = [&](std::string_view key, Value value) {
    if (value.present() && !lookup_in_root(config, key).present())
      heap.assign(config, {Kind::String, key}, value);
  };
  if (!sidecar.method.empty()) set_default("quant_method", {Kind::String, sidecar.method});
  for (const auto &[old_name, name] : kAliases) set_default(name, lookup_in_root(config, old_name));
  return config;
}

bool are_different_texts(Value a, Value b) {
  return a.is_text() && b.is_text() && a.text() != b.text();
}

// transformers drops the settings that it doesn't know when it saves a config, so a quantizer's own
// file may have more. They go last, since a look-up finds the first entry with a key.
void complete(Value config, Value sidecar, const char *file, pickle::Heap &heap) {
  const auto differ = [&](std::string_view key) {
    return are_different_texts(lookup_in_root(config, key), lookup_in_root(sidecar, key));
  };
  if (differ("quant_method")) return;
  if (differ("checkpoint_format"))
    fail(TW_ERR_FORMAT, "its config.json and its ", file, " differ in checkpoint_format");
  heap.append(config.node().items, entries_in(sidecar));
}

Value read_folder(const std::string &folder, pickle::Heap &heap) {
  Value config = config_within(read_json(folder, "config.json", heap));
  for (const Sidecar &sidecar : kSidecars) {
    const Value own = read_sidecar(folder, sidecar, heap);
    if (!own.present()) continue;
    if (!config.present()) return own;
    complete(config, own, sidecar.file, heap);
    break;
  }
  return config;
}

Value read_own(Document &document) {
  if (const Value text = annotation(document, kConfigKey); text.is_text())
    return as_dict(decode_json(text.text(), "its quantization_config", document.heap));
  const Value config = config_within(document.root);
  return config.present() ? config : config_within(lookup_in_root(document.root, "config"));
}

// A broken config matters only to the weights that need it, so it doesn't stop the file opening.
template <class Read>
Config catching(const Read &read) {
  try {
    const Value config = read();
    return {config.present() ? config : Value::none()};
  } catch (const Error &error) {
    return {.problem = error.what()};
  }
}

}  // namespace

void read_scheme_record(const Archive &archive, std::string_view folder, Document &document) {
  const std::optional<size_t> member = archive.find(concat(folder, kSchemeRecord));
  if (!member) return;
  const Bytes text = document.with_random_access(archive.open(*member)).read();
  // Another program's file may have the same name, and needn't be JSON.
  const Config record = catching([&] { return decode_json(text.chars(), "", document.heap); });
  const Values entries = entries_in(record.value);
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (entries[i + 1].is_text()) document.annotations.emplace_back(entries[i], entries[i + 1]);
  }
}

Value annotation(const Document &document, std::string_view key) {
  for (const auto &[name, value] : document.annotations) {
    if (name.is_text(key)) return value;
  }
  return {};
}

Config find_config_in(const std::string &folder, pickle::Heap &heap) {
  return catching([&] { return read_folder(folder, heap); });
}

Config find_config(Document &document) {
  return catching([&] {
    const Value own = read_own(document);
    if (own.present() || document.files().empty() || document.files()[0]->is_pipe()) return own;
    // The first file is the one that was named or chosen, or else the index of the shards.
    const std::string &path = document.files()[0]->path();
    return read_folder(path.substr(0, path.rfind('/') + 1), document.heap);
  });
}

}  // namespace tw::quantized
