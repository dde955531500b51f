// Tells a file's format from its content.
#include "checkpoint/formats/formats.h"

#include <algorithm>

#include "checkpoint/containers/compression.h"
#include "checkpoint/formats/deepspeed.h"
#include "checkpoint/formats/gguf.h"
#include "checkpoint/formats/unread.h"

namespace tw {
namespace {

// Reads an ordinary zip or tar. If it holds several checkpoints, each is keyed by its file name.
Content read_packed_files(const Archive &archive, Document &document) {
  std::vector<size_t> found, doubtful;
  for (size_t member = 0; member < archive.count(); ++member) {
    if (archive.name(member).ends_with(".distcp")) {
      fail(TW_ERR_UNSUPPORTED,
           "this is an archive of a distributed checkpoint; unpack it, and open the folder");
    }
    const Bytes start = archive.open(member).peek(kSniffedBytes);
    if (looks_like_checkpoint(start.chars())) {
      found.push_back(member);
    } else if (may_be_checkpoint(start.chars())) {
      doubtful.push_back(member);
    }
  }
  // Pickles, tars and compressed files may hold anything, so they are read only if no member is
  // certainly a checkpoint.
  if (found.empty()) found = std::move(doubtful);
  if (found.empty()) {
    fail(TW_ERR_FORMAT, "this is an archive with no checkpoint in it: it has no data.pkl",
         archive.count() == 0 ? "" : concat(", and starts with ", quote(archive.name(0))),
         "; check the path");
  }
  report_members(archive, document, [&](size_t member) {
    return std::ranges::binary_search(found, member) ? MemberUse::Accounted : MemberUse::Unknown;
  });
  if (found.size() == 1) return read_member(archive, found[0], document);
  const Value root = document.heap.container(Kind::Dict);
  for (const size_t member : found) {
    document.heap.assign(root, document.heap.text(Kind::String2, archive.name(member)),
                         read_member(archive, member, document).root);
  }
  return {"archive", root};
}

Content read_archive(const Archive &archive, Document &document) {
  report_tail(archive.tail(), document);
  if (const auto root = read_torch_export(archive, document)) return {"torch-export", *root};
  if (const auto pickle = find_torch_pickle(archive, document)) {
    const Value root = read_torch_archive(archive, *pickle, document);
    mark_zero_placeholders(root, document);
    return {"torch-zip", root};
  }
  if (const auto root = read_torch_script_json(archive, document)) return {"torch-zip", *root};
  if (const auto root = read_torch_tar(archive, document)) return {"torch-tar", *root};
  if (const auto root = read_npz(archive, document)) return {"npz", *root};
  return read_packed_files(archive, document);
}

}  // namespace

Content read_member(const Archive &archive, size_t member, Document &document) {
  return within_file(archive.name(member),
                     [&] { return read_bytes(archive.open(member), document); });
}

Content read_bytes(const Source &given, Document &document) {
  const Nested nested(document, kFileNesting);
  // A file inside a zip is verified before its index is trusted.
  const Source file = document.with_random_access(given);
  file.verify();
  const Bytes front = file.peek(kSniffedBytes);
  const std::string_view start = front.chars();
  // safetensors is tested first, since it starts with a size that could equal any other format's
  // magic number.
  if (is_safetensors(start)) return {"safetensors", read_safetensors(file, document)};
  if (is_zip(start)) return read_archive(*open_zip(file, document), document);
  if (is_torch_legacy(start)) return {"torch-legacy", read_torch_legacy(file, document)};
  if (is_npy(start)) return {"npy", read_npy(file, document)};
  if (is_gguf(start)) return {"gguf", read_gguf(file, "", "", document)};
  if (has_protocol_mark(start)) return {"pickle", read_plain_pickle(file, document)};
  if (is_tar(start)) return read_archive(open_tar(file), document);
  if (is_compressed(start)) return read_bytes(Source(decompress(file, document)), document);
  if (is_unmarked_pickle(file, start, document.limits))
    return {"pickle", read_plain_pickle(file, document)};
  refuse_foreign_file(start);
}

}  // namespace tw
