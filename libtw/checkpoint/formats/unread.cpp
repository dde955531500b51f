#include "checkpoint/formats/unread.h"

#include <algorithm>
#include <array>

#include "checkpoint/containers/compression.h"
#include "checkpoint/formats/gguf.h"
#include "core/text.h"

namespace tw {
namespace {

// Guesses whether a file that failed to open was meant to hold tensors.
bool mentions_tensors(const Source &file) {
  constexpr int64_t kSearchedBytes = 64 << 10;
  const Bytes front = file.peek(kSearchedBytes);
  const std::string_view start = front.chars();
  const auto is_there = [&](std::string_view mark) { return start.find(mark) != start.npos; };
  return (looks_like_checkpoint(start) && !is_zip(start)) || is_gguf(start) ||
         std::ranges::any_of(std::array{"data.pkl", ".npy", "_rebuild_", "numpy"}, is_there);
}

// Searches `first` for tensors. The parts that it leaves unread go on a work list instead of being
// searched recursively, since a file may hold a million saves.
Survey search(const Source &first, Document &trial) {
  std::vector<Source> &parts = trial.parts_to_search.emplace(1, first);
  while (!parts.empty() && trial.leaf_count() == 0 && !trial.first_loss()) {
    const Source part = std::move(parts.back());
    parts.pop_back();
    try {
      open_embedded_files(read_bytes(part, trial).root, trial);
    } catch (const Error &error) {
      if (error.status() == TW_ERR_IO || error.status() == TW_ERR_MEMORY) throw;
      if (error.status() == TW_ERR_LIMIT || trial.leaf_count() > 0 || mentions_tensors(part))
        return {true, error.what()};
    }
  }
  return {trial.leaf_count() > 0 || trial.first_loss(), ""};
}

void report(const Source &part, std::string warning, Document &document) {
  if (document.parts_to_search) return document.parts_to_search->push_back(part);
  if (survey(part, document).has_numbers) return document.report_loss(std::move(warning));
  document.warn(std::move(warning));
}

// File managers leave hidden files in every folder.
bool is_hidden(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('/') + 1);
  return last.empty() || last.starts_with('.');
}

}  // namespace

bool looks_like_checkpoint(std::string_view start) {
  return is_safetensors(start) || is_zip(start) || is_npy(start) ||
         (start.size() > 32 && is_torch_legacy(start));
}

bool may_be_checkpoint(std::string_view start) {
  return looks_like_checkpoint(start) || has_protocol_mark(start) || is_tar(start) ||
         is_compressed(start) || is_gguf(start);
}

Survey survey(const Source &part, Document &document) {
  Survey found;
  document.try_apart([&](Document &trial) { found = search(part, trial); });
  return found;
}

void report_tail(const Source &tail, Document &document) {
  if (tail.size() == 0) return;
  report(tail,
         concat("only the first save in the file was read, and the ", tail.size(),
                " bytes after it were ignored"),
         document);
}

void report_member(const Archive &archive, size_t member, Document &document) {
  const std::string name = quote(archive.name(member));
  Bytes start;
  try {
    start = archive.open(member).peek(kSniffedBytes);
  } catch (const Error &error) {
    if (error.status() == TW_ERR_IO) throw;
    return document.warn(concat(name, " was not read: ", error.what()));
  }
  if (may_be_checkpoint(start.chars())) {
    // Members may overlap, and a search has no other bound on archives within archives.
    if (document.parts_to_search) document.inflate(archive.size(member));
    report(archive.open(member), concat(name, " was not read; unpack it, and open it by itself"),
           document);
  } else if (const char *verdict = verdict_on_foreign_model(start.chars())) {
    document.warn(concat(name, " was not read: it is ", verdict));
  }
}

MemberUse use_by_name(std::string_view name, std::string_view folder, Prefixes storages,
                      Prefixes own) {
  if (!name.starts_with(folder)) return MemberUse::Unknown;
  const auto starts = [&](auto prefix) { return name.substr(folder.size()).starts_with(prefix); };
  if (std::ranges::any_of(storages, starts)) return MemberUse::Storage;
  return std::ranges::any_of(own, starts) ? MemberUse::Accounted : MemberUse::Unknown;
}

void report_members(const Archive &archive, Document &document,
                    const std::function<MemberUse(size_t member)> &use_of) {
  std::vector<size_t> storages;
  for (size_t member = 0; member < archive.count(); ++member) {
    const MemberUse use = use_of(member);
    if (use == MemberUse::Accounted || is_hidden(archive.name(member))) continue;
    if (use == MemberUse::Unknown) {
      report_member(archive, member, document);
    } else if (archive.size(member) > 0) {
      storages.push_back(member);
    }
  }
  if (storages.empty()) return;
  const bool several = storages.size() > 1;
  document.report_loss(concat("nothing in the file refers to the storage ",
                              quote(archive.name(storages[0])),
                              several ? concat(" or to ", storages.size() - 1, " more") : "",
                              several ? ", so they were not read" : ", so it was not read"));
}

}  // namespace tw
