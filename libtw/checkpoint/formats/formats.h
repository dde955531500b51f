// The file formats. Each adds a file's values and tensors to a Document, and returns the root.
#pragma once

#include <optional>

#include "checkpoint/containers/archive.h"
#include "checkpoint/document/document.h"

namespace tw {

inline constexpr std::string_view kLost = "it was lost when the save was cut short";

// The functions below that take the `start` of a file need this much of it.
inline constexpr int64_t kSniffedBytes = 512;

// The weight of a file within a file, as Nested counts it.
inline constexpr int kFileNesting = 8;

struct Content {
  const char *format;
  Value root;
};

// These two tell the format from the content. A path may also be a folder or a sharded model's
// index.
Content read_path(const std::string &path, Document &document);
Content read_bytes(const Source &file, Document &document);

// The member that is a torch.save's pickle, if the archive has one.
std::optional<size_t> find_torch_pickle(const Archive &archive, Document &document);
Value read_torch_archive(const Archive &archive, size_t pickle, Document &document);

// Puts `constants`, a dict, into a TorchScript module under the name that its code has for them.
void add_constants(Value module, Value constants, Document &document);

// Whether the `byteorder` record in `folder` says so.
bool is_big_endian(const Archive &archive, std::string_view folder);

bool is_torch_legacy(std::string_view start);
Value read_torch_legacy(const Source &file, Document &document);

// Each gives nothing for an archive of another kind.
std::optional<Value> read_torch_script_json(const Archive &archive, Document &document);
std::optional<Value> read_torch_tar(const Archive &archive, Document &document);
std::optional<Value> read_torch_export(const Archive &archive, Document &document);
std::optional<Value> read_npz(const Archive &archive, Document &document);

bool is_npy(std::string_view start);
Value read_npy(const Source &file, Document &document);

bool is_safetensors(std::string_view start);
Value read_safetensors(const Source &file, Document &document);

// Pickles of protocols 0 and 1 have no mark.
bool has_protocol_mark(std::string_view start);
bool is_unmarked_pickle(const Source &file, std::string_view start, const Limits &limits);
Value read_plain_pickle(const Source &file, Document &document);

// Reads the checkpoints that lie in bytes under `root`, so that their tensors get names. Returns
// `root`, or what stands in for it.
Value open_embedded_files(Value root, Document &document);

// `folder` ends in '/'.
Value read_sharded(const Source &index, const std::string &folder, Document &document);

// Opens the file that an index calls `name`, which must lie within `folder`.
Source open_indexed_file(const std::string &folder, std::string_view name, Document &document);

// What another framework's model is and what reads it, or null for any other file.
const char *verdict_on_foreign_model(std::string_view start);

// The name of the method that a file is compressed by, if libtw doesn't read that, and else null.
const char *unread_compressor(std::string_view start);

// Says what a file that is no checkpoint seems to be, and what to do about it.
[[noreturn]] void refuse_foreign_file(std::string_view start);

}  // namespace tw
