// Accounts for the parts of a file that its format leaves unread. A part with numbers in it is a
// loss, and any other is at most worth a remark.
#pragma once

#include <functional>
#include <string>

#include "checkpoint/containers/archive.h"

namespace tw {

// Whether `start` is that of a checkpoint for certain, or of a pickle, a tar or a compressed file,
// which may hold anything.
bool looks_like_checkpoint(std::string_view start);
bool may_be_checkpoint(std::string_view start);

struct Survey {
  bool has_numbers = false;  // or seems to have, and can't be read
  std::string problem;       // why it can't be read
};

// Opens `part` apart from the document, which it changes only by spending from its limits.
Survey survey(const Source &part, Document &document);

// `tail` is what follows the first save in a file, and may be empty.
void report_tail(const Source &tail, Document &document);

// A member of an archive that was passed over.
void report_member(const Archive &archive, size_t member, Document &document);

enum class MemberUse {
  Accounted,  // read, or exempt
  Storage,    // raw elements that nothing refers to
  Unknown,
};

// Reports the members of one of torch's archives by their use.
void report_members(const Archive &archive, Document &document,
                    const std::function<MemberUse(size_t member)> &use_of);

}  // namespace tw
