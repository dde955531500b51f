#include "writer/notes.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace tw {
namespace {

std::string with_commas(size_t number) {
  std::string digits = std::to_string(number);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

}  // namespace

std::string counted(size_t count, std::string_view noun) {
  return concat(with_commas(count), " ", noun, count == 1 ? "" : "s");
}

std::string shown(std::string_view text) { return printable(text, 400); }

std::string listed(const Names &names) {
  const size_t count = std::min<size_t>(names.size(), 3);
  std::string text;
  for (size_t i = 0; i < count; ++i) text += concat(i > 0 ? ", " : "", shown(names[i]));
  return count == names.size() ? text
                               : concat(text, " and ", with_commas(names.size() - count), " more");
}

void Notes::add(Kind kind, std::string line) {
  if (kind == Kind::Loss) losses.push_back(line);
  lines.push_back(std::move(line));
}

void Notes::add_tensors(Kind kind, std::string_view before, const Names &names,
                        std::string_view after) {
  add_list(kind, concat(before, counted(names.size(), "tensor"), after), names);
}

void Notes::add_list(Kind kind, std::string_view what, const Names &names) {
  if (!names.empty()) add(kind, concat(what, ": ", listed(names)));
}

}  // namespace tw
