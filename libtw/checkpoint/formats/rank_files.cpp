#include "checkpoint/formats/rank_files.h"

#include <algorithm>
#include <map>

#include "checkpoint/formats/model_folders.h"
#include "checkpoint/formats/ranks.h"
#include "checkpoint/index/naming.h"
#include "checkpoint/tensors/pieces.h"
#include "core/text.h"

namespace tw {
namespace {

using Files = std::map<int64_t, std::string>;  // file names by rank

// The number after the last `word` in a name, with at most one separator between the two.
std::optional<Numbered> number_after(std::string_view name, std::string_view word) {
  const size_t at = name.rfind(word);
  if (at == name.npos) return std::nullopt;
  const size_t end = at + word.size();
  return number_at(name, end + (name.find_first_of("_-.=", end) == end));
}

// Guesses the rank in a file name: the number after "rank", or else the shard's number, or else the
// last number.
std::optional<Numbered> rank_in(std::string_view name) {
  if (const std::optional<Numbered> rank = number_after(name, "rank")) return rank;
  if (const std::optional<ShardName> shard = shard_name(name)) return *shard;
  constexpr std::string_view kDigits = "0123456789";
  const size_t last = name.substr(0, name.rfind('.')).find_last_of(kDigits);
  if (last == name.npos) return std::nullopt;
  return number_at(name, name.find_last_not_of(kDigits, last) + 1);
}

std::optional<int64_t> world_size_in(std::string_view pattern) {
  const std::optional<Numbered> size = number_after(pattern, "world_size");
  return size && pattern.find("rank") != pattern.npos ? std::optional(size->number) : std::nullopt;
}

void check_complete(std::string_view pattern, const Files &files) {
  std::vector<int64_t> ranks;
  for (const auto &[rank, name] : files) ranks.push_back(rank);
  const bool counts_from_one = ranks[0] == 1 && pattern.find("rank") == pattern.npos;
  check_consecutive(ranks, counts_from_one);
  const std::optional<int64_t> size = world_size_in(pattern);
  if (size && *size > std::ssize(files)) {
    fail_missing_rank("there is no file of rank ", files.size(), " among ", quote(pattern));
  }
  if (size && *size < std::ssize(files))
    fail_two_saves("more than ", *size, " files are called ", quote(pattern));
}

Value read_rank(const Folder &folder, const std::string &name, Document &document) {
  const Source file = open_indexed_file(folder.path, name, document);
  return within_file(name, [&] { return read_bytes(file, document).root; });
}

// `roots` has the values of the first files, if they were read already.
Content read_ranks(const Folder &folder, std::string_view pattern, const Files &files,
                   std::vector<Value> roots, Document &document) {
  check_complete(pattern, files);
  for (auto file = std::next(files.begin(), std::ssize(roots)); file != files.end(); ++file)
    roots.push_back(read_rank(folder, file->second, document));
  return {"torch-ranks", merge_ranks(roots, document)};
}

bool holds_a_slice(Value root, Document &document) {
  return std::ranges::any_of(Naming(document, root).tensors(document.heap.budget(), 0).values,
                             [&](Value tensor) { return !!document.leaf(tensor)->pieces; });
}

}  // namespace

std::optional<Content> read_rank_folder(const Folder &folder, Document &document) {
  std::map<std::string, Files> sets;  // by the pattern of their names
  for (const std::string &name : folder.where(is_checkpoint_name)) {
    const std::optional<Numbered> rank = rank_in(name);
    if (!rank || !sets[concat(rank->before, "*", rank->after)].emplace(rank->number, name).second)
      sets[name].emplace(0, name);
  }
  Names candidates;
  for (const auto &[pattern, files] : sets) candidates.push_back(pattern);
  const auto prefer = [&](auto wanted) {
    if (std::ranges::any_of(candidates, wanted)) std::erase_if(candidates, std::not_fn(wanted));
  };
  prefer([](std::string_view pattern) { return !is_trainer_state_name(pattern); });
  prefer([](std::string_view pattern) { return world_size_in(pattern).has_value(); });
  prefer([&](const std::string &pattern) {
    return pattern.find("model") != pattern.npos && sets[pattern].size() > 1;
  });
  if (candidates.empty()) return std::nullopt;
  const std::string &pattern = candidates[0];
  const Files &files = sets[pattern];
  const bool says_so = world_size_in(pattern).has_value();
  if (says_so && candidates.size() > 1) fail_several_checkpoints(pattern, candidates[1]);

  // Numbered files could also be the epochs of one run, so they count as ranks only if the first
  // holds a slice of a distributed tensor.
  std::vector<Value> roots;
  if (!says_so) {
    if (candidates.size() > 1 || files.size() == 1) return std::nullopt;
    roots.push_back(read_rank(folder, files.begin()->second, document));
    if (!holds_a_slice(roots[0], document)) return std::nullopt;
  }
  const Content content = read_ranks(folder, pattern, files, std::move(roots), document);
  for (const auto &[other, its_files] : sets) {
    if (other == pattern) continue;
    document.warn(concat(quote(its_files.size() > 1 ? other : its_files.begin()->second),
                         " was not read; to read it, put that name after the folder's path"));
  }
  return content;
}

std::optional<Content> read_rank_pattern(const Folder &folder, std::string_view pattern,
                                         Document &document) {
  const size_t star = pattern.find('*');
  Files files;
  for (const std::string &name : folder.names) {
    const auto rank = number_between(name, pattern.substr(0, star), pattern.substr(star + 1));
    if (rank && !files.emplace(*rank, name).second) fail_several_checkpoints(files[*rank], name);
  }
  if (files.empty()) return std::nullopt;
  return read_ranks(folder, pattern, files, {}, document);
}

void check_consecutive(const std::vector<int64_t> &ranks, int64_t first) {
  for (int64_t expected = first; const int64_t rank : ranks) {
    if (rank != expected)
      fail_missing_rank("there is a file numbered ", rank, ", but none numbered ", expected);
    ++expected;
  }
}

}  // namespace tw
