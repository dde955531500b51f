// Tells a file's format from its content.
#include "checkpoint/formats/formats.h"

#include "checkpoint/containers/compression.h"
#include "checkpoint/cursor.h"
#include "checkpoint/formats/deepspeed.h"
#include "checkpoint/interpreter.h"
#include "checkpoint/pickle/machine.h"
#include "core/text.h"

namespace tw {
namespace {

constexpr int kFileNesting = 8;  // the weight of a file within a file

bool has_protocol_mark(std::string_view start) {
  return start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

// Protocols 0 and 1 have no mark. A container or an object starts with one of these opcodes.
bool is_unmarked_pickle(const Source &file, std::string_view start, const Limits &limits) {
  if (start.find_first_of("(c]}") != 0) return false;
  try {
    pickle::Heap scratch(limits.max_index_bytes);
    return pickle::decode(file, scratch, limits).root.has_node();
  } catch (const Error &error) {
    if (error.status() == TW_ERR_IO) throw;
    return error.status() == TW_ERR_LIMIT;
  }
}

bool looks_like_checkpoint(std::string_view start) {
  return is_safetensors(start) || is_zip(start) || is_npy(start) ||
         (start.size() > 32 && is_torch_legacy(start));
}

// An ordinary archive. If it holds several checkpoints, each goes under the name of its file.
Content read_packed_files(const Archive &archive, Document &document) {
  std::vector<size_t> found, pickles;
  for (size_t member = 0; member < archive.count(); ++member) {
    if (archive.name(member).ends_with(".distcp")) {
      fail(TW_ERR_UNSUPPORTED,
           "this is an archive of a distributed checkpoint; unpack it, and open the folder");
    }
    const Bytes start = archive.open(member).peek(kSniffedBytes);
    if (looks_like_checkpoint(start.chars())) {
      found.push_back(member);
    } else if (has_protocol_mark(start.chars()) || is_tar(start.chars()) ||
               is_gzip(start.chars())) {
      pickles.push_back(member);
    }
  }
  // These may be anything, and so are read only for want of others.
  if (found.empty()) std::swap(found, pickles);
  for (const size_t member : pickles)
    document.warn(
        concat(quote(archive.name(member)), " was not read; unpack it if it holds tensors too"));
  if (found.empty()) {
    fail(TW_ERR_FORMAT, "this is an archive with no checkpoint in it: it has no data.pkl",
         archive.count() == 0 ? "" : concat(", and starts with ", quote(archive.name(0))),
         "; check the path");
  }
  const auto read = [&](size_t member) {
    return with_context([&] { return quote(archive.name(member)); },
                        [&] { return read_bytes(archive.open(member), document); });
  };
  if (found.size() == 1) return read(found[0]);
  const Value root = document.heap.container(Kind::Dict);
  for (const size_t member : found) {
    document.heap.assign(root, document.heap.text(Kind::String2, archive.name(member)),
                         read(member).root);
  }
  return {"archive", root};
}

Content read_archive(const Archive &archive, Document &document) {
  if (const auto root = read_torch_export(archive, document)) return {"torch-export", *root};
  if (const auto pickle = find_torch_pickle(archive, document)) {
    const Value root = read_torch_archive(archive, *pickle, document);
    mark_zero_placeholders(root, document);
    return {"torch-zip", root};
  }
  if (const auto root = read_torch_tar(archive, document)) return {"torch-tar", *root};
  if (const auto root = read_npz(archive, document)) return {"npz", *root};
  return read_packed_files(archive, document);
}

}  // namespace

Value read_plain_pickle(const Source &file, Document &document) {
  const size_t first_object = document.heap.objects().size();
  const pickle::Decoded decoded = pickle::decode(file, document.heap, document.limits);
  if (decoded.size < file.size()) {
    document.warn(concat("only the first pickle was read, and the ", file.size() - decoded.size,
                         " bytes after it were ignored"));
  }
  Interpreter(document, {}).run(first_object);
  return decoded.root;
}

Content read_bytes(const Source &given, Document &document) {
  const Nested nested(document, kFileNesting);
  // A file inside a zip is verified before its index is trusted.
  const Source file = given.with_random_access();
  file.verify();
  const Bytes front = file.peek(kSniffedBytes);
  const std::string_view start = front.chars();
  // safetensors comes first, since it starts with a size, which may look like any other mark.
  if (is_safetensors(start)) return {"safetensors", read_safetensors(file, document)};
  if (is_zip(start)) return read_archive(*open_zip(file, document), document);
  if (is_torch_legacy(start)) return {"torch-legacy", read_torch_legacy(file, document)};
  if (is_npy(start)) return {"npy", read_npy(file, document)};
  if (is_gzip(start)) return read_bytes(Source(gunzip(file, document)), document);
  if (has_protocol_mark(start)) return {"pickle", read_plain_pickle(file, document)};
  if (is_tar(start)) return read_archive(*open_tar(file), document);
  if (is_unmarked_pickle(file, start, document.limits))
    return {"pickle", read_plain_pickle(file, document)};
  refuse_foreign_file(start);
}

}  // namespace tw
