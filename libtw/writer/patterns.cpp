#include "writer/patterns.h"

#include "core/text.h"

namespace tw {
namespace {

// `set` is what stands between the brackets, such as "!a-z_".
bool is_in_set(char32_t code, std::string_view set) {
  const bool negated = set.starts_with('!');
  set.remove_prefix(negated);
  while (!set.empty()) {
    const char32_t low = take_char(set);
    char32_t high = low;
    if (set.size() > 1 && set[0] == '-') {
      set.remove_prefix(1);
      high = take_char(set);
    }
    if (low <= code && code <= high) return !negated;
  }
  return negated;
}

// Consumes one character of `name` and one character, '?' or bracket set of `pattern`, and returns
// whether they match.
bool take_match(std::string_view &name, std::string_view &pattern) {
  const char32_t code = take_char(name);
  // A set's first member may be a closing bracket. A bracket that opens no set stands for itself.
  const size_t end =
      pattern[0] == '[' ? pattern.find(']', pattern.starts_with("[!") ? 3 : 2) : pattern.npos;
  if (end == pattern.npos) {
    const char32_t wanted = take_char(pattern);
    return wanted == '?' || wanted == code;
  }
  const std::string_view set = pattern.substr(1, end - 1);
  pattern.remove_prefix(end + 1);
  return is_in_set(code, set);
}

}  // namespace

// After a mismatch, it is enough to backtrack to the last '*' and let it match one more character.
bool name_matches(std::string_view name, std::string_view pattern) {
  if (name.find(pattern) != name.npos) return true;
  bool has_star = false;
  std::string_view name_after_star, pattern_after_star;
  while (!name.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      has_star = true, name_after_star = name, pattern_after_star = pattern;
    } else if (pattern.empty() || !take_match(name, pattern)) {
      if (!has_star) return false;
      take_char(name_after_star);
      name = name_after_star, pattern = pattern_after_star;
    }
  }
  return pattern.find_first_not_of('*') == pattern.npos;
}

}  // namespace tw
