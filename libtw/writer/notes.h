// The lines of text in which a conversion reports what it did.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw {

using Names = std::vector<std::string>;

// Such as "1 tensor" and "1,024 tensors".
std::string counted(size_t count, std::string_view noun);

// Such as "a, b, c and 21 more", made printable.
std::string listed(const Names &names);

// A name or a reason, made printable.
std::string shown(std::string_view text);

struct Notes {
  // A loss is something that can't be recovered from the output. A change keeps every value.
  enum class Kind { Change, Loss };

  void add(Kind kind, std::string line);

  // Adds "`before`2 tensors`after`: a, b", unless there are no names.
  void add_tensors(Kind kind, std::string_view before, const Names &names,
                   std::string_view after = "");

  // Adds "`what`: a, b", unless there are no names.
  void add_list(Kind kind, std::string_view what, const Names &names);

  std::vector<std::string> lines;
  // The lines that are losses, and also the losses that are implied by the format and so get no
  // line.
  std::vector<std::string> losses;
};

}  // namespace tw
