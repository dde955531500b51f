// The file formats. Each adds a file's values and tensors to a Document, and returns the root.
#pragma once

#include <optional>

#include "checkpoint/containers/archive.h"
#include "checkpoint/document/document.h"
#include "core/text.h"

namespace tw {

inline constexpr std::string_view kLost = "it was lost when the save was cut short";

// The functions below that take the `start` of a file need this many bytes of it.
inline constexpr int64_t kSniffedBytes = 512;

// The number of levels that Nested counts for a file within a file.
inline constexpr int kFileNesting = 8;

struct Content {
  const char *format;
  Value root;
};

// read_path() and read_bytes() detect the format from the content. A path may also be a folder or a
// sharded model's index.
Content read_path(const std::string &path, Document &document);
Content read_bytes(const Source &file, Document &document);
// Like read_bytes(), for a member of an archive. An error names the member.
Content read_member(const Archive &archive, size_t member, Document &document);

// Returns `body()`. If `body` throws, the error's message gets the file's `name` as a prefix.
template <class Body>
decltype(auto) within_file(std::string_view name, const Body &body) {
  return with_context([&] { return quote(name); }, body);
}

// The member that is a torch.save's pickle, if the archive has one.
std::optional<size_t> find_torch_pickle(const Archive &archive, Document &document);
Value read_torch_archive(const Archive &archive, size_t pickle, Document &document);

// Adds `constants`, a dict, to a TorchScript module as CONSTANTS, the name that the module's code
// uses.
void add_constants(Value module, Value constants, Document &document);

// Whether the `byteorder` record in `folder` says "big".
bool is_big_endian(const Archive &archive, std::string_view folder);

bool is_torch_legacy(std::string_view start);
Value read_torch_legacy(const Source &file, Document &document);

// Each of these readers returns nothing for an archive of another format.
std::optional<Value> read_torch_script_json(const Archive &archive, Document &document);
std::optional<Value> read_torch_tar(const Archive &archive, Document &document);
std::optional<Value> read_torch_export(const Archive &archive, Document &document);
std::optional<Value> read_npz(const Archive &archive, Document &document);

bool is_npy(std::string_view start);
Value read_npy(const Source &file, Document &document);

bool is_safetensors(std::string_view start);
Value read_safetensors(const Source &file, Document &document);

// A pickle starts with the PROTO opcode from protocol 2 on. Protocols 0 and 1 have no such marker.
bool has_protocol_mark(std::string_view start);
bool is_unmarked_pickle(const Source &file, std::string_view start, const Limits &limits);
Value read_plain_pickle(const Source &file, Document &document);

// Reads the checkpoints inside the bytes values under `root`, so that their tensors get names.
// Returns `root`, or its replacement if `root` itself is such a value.
Value open_embedded_files(Value root, Document &document);

// `folder` ends in '/'.
Value read_sharded(const Source &index, const std::string &folder, Document &document);

// Opens the file that an index calls `name`, which must lie within `folder`.
Source open_indexed_file(const std::string &folder, std::string_view name, Document &document);

// Describes another framework's model file and the tool that reads it. Returns null for any other
// file.
const char *verdict_on_foreign_model(std::string_view start);

// Returns the name of a file's compression method if libtw can't decompress it, and otherwise null.
const char *unread_compressor(std::string_view start);

// Throws an error that says what a file that is not a checkpoint seems to be, and what to do.
[[noreturn]] void refuse_foreign_file(std::string_view start);

}  // namespace tw
