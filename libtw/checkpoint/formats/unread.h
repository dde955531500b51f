// Reports the parts of a file that its format's reader leaves unread. A part that holds numeric
// values is a loss, and any other part gets at most a remark.
#pragma once

#include <functional>
#include <string>

#include "checkpoint/containers/archive.h"

namespace tw {

// looks_like_checkpoint() is true if `start` certainly starts a checkpoint. may_be_checkpoint() is
// also true for a pickle, a tar or a compressed file, which may hold anything, and for a GGUF file,
// which may hold only a vocabulary.
bool looks_like_checkpoint(std::string_view start);
bool may_be_checkpoint(std::string_view start);

struct Survey {
  bool has_numbers = false;  // also true if the part seems to hold tensors, but can't be read
  std::string problem;       // why the part can't be read, if it can't
};

// Opens `part` in a scratch document to see whether it holds tensors. The only effect on `document`
// is a charge against its limits.
Survey survey(const Source &part, Document &document);

// `tail` is what follows the first save in a file, and may be empty.
void report_tail(const Source &tail, Document &document);

// Reports a member of an archive that was not read.
void report_member(const Archive &archive, size_t member, Document &document);

enum class MemberUse {
  Accounted,  // read, or exempt
  Storage,    // raw elements that nothing refers to
  Unknown,
};

// Tells a member's use from how its name continues after `folder`. `storages` are the prefixes of
// storages, and `own` are those of the format's own records.
using Prefixes = std::initializer_list<std::string_view>;
MemberUse use_by_name(std::string_view name, std::string_view folder, Prefixes storages,
                      Prefixes own);

// Reports the members of one of torch's archives by their use.
void report_members(const Archive &archive, Document &document,
                    const std::function<MemberUse(size_t member)> &use_of);

}  // namespace tw
