// Replaces an old model by a new one, each of one file or of many, so that the folder holds one
// complete model at every moment. docs/architecture.md gives the order of the steps.
#pragma once

#include <deque>
#include <map>

#include "core/os/new_file.h"
#include "writer/shard_index.h"

namespace tw {

// The paths of what a save replaces or removes.
struct OldFiles {
  std::string single;               // the model as one file, which needn't exist
  std::string index;                // empty if there is none
  std::vector<std::string> shards;  // the index's shards, and other files with a new shard's name
};

class Replacement {
 public:
  // `shard_count` is 0 for a single file. Throws if an old file may not be replaced.
  Replacement(const std::string &path, size_t shard_count);
  Replacement(const Replacement &) = delete;
  Replacement &operator=(const Replacement &) = delete;
  ~Replacement();

  const OldFiles &old_files() const { return old_; }
  const std::string &index_name() const { return index_name_; }

  // The single file, or the next shard. The caller fills and syncs it before asking for another.
  os::NewFile &next_file();

  void commit_single();
  void commit_shards(const WeightMap &weight_map);

 private:
  void survey();
  std::map<std::string, std::string> files_of_other_indexes() const;
  void lock();
  void clean_up_after_killed_save();
  void record_possible_leftovers(std::vector<std::string> names);
  void remove_unlisted(const std::vector<std::string> &names) const;
  os::NewFile &new_file(const std::string &path);
  os::NewFile &new_index(const std::string &text);
  std::vector<std::string> free_interim_names() const;

  std::string folder_, name_, index_name_;  // the folder ends in a slash
  std::string work_prefix_;                 // starts the paths of the lock and the temporary files
  std::vector<std::string> shard_names_;
  OldFiles old_;
  std::set<std::string> in_old_index_;
  std::vector<std::string> possible_leftovers_;
  std::optional<os::LockFile> lock_;
  std::deque<os::NewFile> files_;  // the shards come first
};

}  // namespace tw
