#include "writer/replacement.h"

#include <algorithm>
#include <cerrno>

#include "core/error.h"
#include "core/os/os.h"
#include "core/text.h"

namespace tw {
namespace {

// Leaves room for the ending of a temporary name within the usual 255 bytes.
constexpr size_t kMaxPrefixBytes = 200;

std::string folder_of(const std::string &path) { return path.substr(0, path.rfind('/') + 1); }
std::string name_of(const std::string &path) { return path.substr(path.rfind('/') + 1); }

// Hugging Face's cache names each file by the hash of its content, and models share such files.
bool is_cache_blob(const std::string &path) {
  const std::string name = name_of(path);
  return folder_of(path).ends_with("/blobs/") && name.size() >= 40 &&
         name.find_first_not_of("0123456789abcdef") == name.npos;
}

std::string work_prefix_for(const std::string &path) {
  const std::string name = name_of(path);
  size_t size = std::min(name.size(), kMaxPrefixBytes);
  // Some file systems refuse a name that is cut inside a character.
  while (size > 0 && (name[size] & 0xC0) == 0x80) --size;
  return concat(folder_of(path), name.substr(0, size), ".tw-");
}

}  // namespace

Replacement::Replacement(const std::string &path, size_t shard_count) {
  old_.single = os::absolute_path(path);
  folder_ = folder_of(old_.single);
  name_ = name_of(old_.single);
  if (shard_count > 0 && !is_utf8(name_))
    fail(TW_ERR_ARGUMENT, "an index can't name shards whose names are not UTF-8");
  shard_names_ = shard_names(name_, shard_count);
  if (shard_count == 0) {
    const std::string target = os::follow_links(old_.single);
    if (!is_cache_blob(target)) old_.single = target;
  }
  work_prefix_ = work_prefix_for(old_.single);
  // Taking the lock cleans up after a killed save, whose files may occupy disk space that this save
  // needs.
  if (os::is_taken(work_prefix_ + "lock")) lock();
  survey();
}

// Whether the save was committed or not, the indexes in the folder tell which shards are in use.
Replacement::~Replacement() {
  files_.clear();
  try {
    remove_unlisted(possible_leftovers_);
  } catch (...) {
    lock_->abandon();  // so that the next save tries again
  }
}

// Finds the old model's files, and checks that each may be replaced.
void Replacement::survey() {
  os::check_replaceable(old_.single);
  index_name_ = tw::index_name(folder_, name_);
  const std::optional<IndexContent> index = read_index(folder_ + index_name_);
  in_old_index_ = index ? index->file_names : std::set<std::string>();
  old_.index.clear();
  old_.shards.clear();
  if (!index && shard_names_.empty()) return;

  const auto checked_path = [&](const std::string &name) {
    with_context([&] { return quote(name); }, [&] { os::check_replaceable(folder_ + name); });
    return folder_ + name;
  };
  if (os::is_taken(folder_ + index_name_)) old_.index = checked_path(index_name_);
  const std::map<std::string, std::string> foreign = files_of_other_indexes();
  std::set<std::string> names = in_old_index_;
  for (const std::string &name : shard_names_) {
    if (foreign.contains(name)) {
      os::fail_with(EEXIST, concat("can't write the shard ", quote(name), ", which belongs to ",
                                   quote(foreign.at(name)), "; choose another name or folder"));
    }
    names.insert(name);
  }
  for (const std::string &name : names) {
    if (is_shard_name(name) && name != name_ && !foreign.contains(name) &&
        os::is_taken(folder_ + name)) {
      old_.shards.push_back(checked_path(name));
    }
  }
}

// Maps each file that another index in the folder lists to that index's name.
std::map<std::string, std::string> Replacement::files_of_other_indexes() const {
  std::map<std::string, std::string> files;
  for (const std::string &name : os::list_folder(folder_)) {
    if (name == index_name_ || !name.ends_with(".json") || name.find(".index.") == name.npos)
      continue;
    const IndexContent index = read_index(folder_ + name).value_or(IndexContent());
    for (const std::string &file : index.file_names) files.emplace(file, name);
  }
  return files;
}

// A save holds the lock from the moment that it has a file in the folder.
void Replacement::lock() {
  if (lock_) return;
  // An abandoned lock file is made anew, since it may be another user's.
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (!lock_.emplace(work_prefix_ + "lock").was_abandoned()) return;
    try {
      clean_up_after_killed_save();
    } catch (...) {
      lock_->abandon();
      throw;
    }
  }
}

void Replacement::clean_up_after_killed_save() {
  const std::string folder = folder_of(work_prefix_), prefix = name_of(work_prefix_);
  for (const std::string &name : os::list_folder(folder)) {
    if (name.starts_with(prefix) && name.ends_with(".tmp")) os::remove_file(folder + name);
  }
  const std::string record = os::read_text(work_prefix_ + "lock").value_or("");
  std::vector<std::string> names;
  for (size_t start = 0, end; (end = record.find('\0', start)) != record.npos; start = end + 1)
    names.push_back(record.substr(start, end - start));
  index_name_ = tw::index_name(folder_, name_);
  remove_unlisted(names);
}

// Records the old shards and `names` as files to be removed at the end, unless an index then lists
// them. If this process is killed first, the next save finds the list in the lock file.
void Replacement::record_possible_leftovers(std::vector<std::string> names) {
  for (const std::string &path : old_.shards) {
    if (in_old_index_.contains(name_of(path))) names.push_back(name_of(path));
  }
  std::string record;
  for (const std::string &name : names) record.append(name).push_back('\0');
  if (!names.empty()) lock_->write(record);
  possible_leftovers_ = std::move(names);
}

void Replacement::remove_unlisted(const std::vector<std::string> &names) const {
  if (names.empty()) return;
  const IndexContent own = read_index(folder_ + index_name_).value_or(IndexContent());
  const std::map<std::string, std::string> foreign = files_of_other_indexes();
  for (const std::string &name : names) {
    if (is_shard_name(name) && !own.file_names.contains(name) && !foreign.contains(name))
      os::remove_file(folder_ + name);
  }
}

// A file with a new name inherits the old model's permissions, so that it is no less private.
os::NewFile &Replacement::new_file(const std::string &path) {
  const std::string &predecessor = os::file_info(path)   ? path
                                   : old_.shards.empty() ? old_.single
                                                         : old_.shards.front();
  return files_.emplace_back(work_prefix_, predecessor, [this] { lock(); });
}

os::NewFile &Replacement::next_file() {
  // A file can stay unnamed only while it is open. A save keeps at most an eighth of the descriptor
  // limit open, and leaves the rest to the caller.
  if (std::ssize(files_) > os::descriptor_limit() / 8) files_.back().close();
  return new_file(shard_names_.empty() ? old_.single : folder_ + shard_names_[files_.size()]);
}

os::NewFile &Replacement::new_index(const std::string &text) {
  os::NewFile &file = new_file(folder_ + index_name_);
  file.write_at(0, text);
  file.sync();
  return file;
}

void Replacement::commit_single() {
  lock();
  survey();  // again, since another save may have finished meanwhile
  record_possible_leftovers({});
  // An index that lists the file itself would describe the new one wrongly.
  if (in_old_index_.contains(name_)) os::remove_file(old_.index);
  files_.front().move_to(old_.single);
  os::sync_folder(folder_of(old_.single));
  if (old_.index.empty()) return;
  os::remove_file(old_.index);
  os::sync_folder(folder_);
}

std::vector<std::string> Replacement::free_interim_names() const {
  const auto is_used = [&](const std::string &name) {
    return in_old_index_.contains(name) || os::is_taken(folder_ + name);
  };
  for (int number = 1;; ++number) {
    std::vector names = shard_names(name_, shard_names_.size(), concat("-tw", number));
    if (std::ranges::none_of(names, is_used)) return names;
  }
}

void Replacement::commit_shards(const WeightMap &weight_map) {
  const auto switch_to = [&](os::NewFile &index) {
    os::sync_folder(folder_);
    index.move_to(folder_ + index_name_);
    os::sync_folder(folder_);
  };
  os::NewFile &index = new_index(weight_map.as_json(shard_names_));
  lock();
  survey();  // again, since another save may have finished meanwhile

  // No shard is replaced while the index lists it. So if the old index has any of the new names, an
  // interim index first switches to the new model under other names.
  const bool shares_names = std::ranges::any_of(
      shard_names_, [&](const std::string &name) { return in_old_index_.contains(name); });
  const std::vector interim_names =
      shares_names ? free_interim_names() : std::vector<std::string>();
  std::vector new_names = interim_names;
  new_names.insert(new_names.end(), shard_names_.begin(), shard_names_.end());
  record_possible_leftovers(std::move(new_names));
  if (shares_names) {
    os::NewFile &interim_index = new_index(weight_map.as_json(interim_names));
    for (size_t i = 0; i < shard_names_.size(); ++i)
      files_[i].duplicate_as(folder_ + interim_names[i]);
    switch_to(interim_index);
  }
  for (size_t i = 0; i < shard_names_.size(); ++i) {
    // With the path free, the shard needs no temporary name.
    os::remove_file(folder_ + shard_names_[i]);
    files_[i].move_to(folder_ + shard_names_[i]);
  }
  switch_to(index);
  os::remove_file(old_.single);  // readers would prefer this file to the index
  os::sync_folder(folder_);
}

}  // namespace tw
