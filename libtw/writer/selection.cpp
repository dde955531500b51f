#include "writer/selection.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "writer/patterns.h"

namespace tw {
namespace {

using quantized::Group;
using quantized::Part;
using enum Notes::Kind;

using GroupsByPart = std::map<std::string, const Group *, std::less<>>;

GroupsByPart groups_by_part(const Checkpoint &input) {
  const bool lists_parts = &input == &input.stored();
  GroupsByPart groups;
  for (const Group &group : input.groups().all) {
    if (group.weight.present() && !lists_parts) continue;
    for (const Part &part : group.parts) {
      if (part.index) groups.emplace(group.name_of(part), &group);
    }
  }
  return groups;
}

// Codes without their scales would pass for weights, and GPTQ's codes without their order would be
// decoded wrongly.
void check_whole_weights(const Checkpoint &input, const GroupsByPart &groups,
                         const Names &left_out) {
  const std::set<std::string_view> is_left_out(left_out.begin(), left_out.end());
  for (const std::string &name : left_out) {
    const auto found = groups.find(name);
    if (found == groups.end()) continue;
    const Group &group = *found->second;
    const std::string codes = group.name_of(group.parts[0]);
    if (is_left_out.contains(codes)) continue;
    fail(TW_ERR_ARGUMENT, input.name(), ": the patterns select the quantized codes ", quote(codes),
         " without ", quote(name), "; select ", quote(group.name()), " whole, or convert it raw");
  }
}

void apply_patterns(const Checkpoint &input, const ConvertSettings &settings, Selection &selection,
                    Notes &notes) {
  const GroupsByPart groups = groups_by_part(input);
  const bool is_raw = input.document().raw;
  Names left_out;
  for (size_t i = 0; i < input.count(); ++i) {
    const std::string name(input.name(i));
    const auto found = groups.find(name);
    const Group *group = found == groups.end() ? nullptr : found->second;
    const auto matches = [&](std::string_view pattern) {
      return name_matches(name, pattern) ||
             (group && !is_raw && name_matches(group->name(), pattern));
    };
    if ((settings.include.empty() || std::ranges::any_of(settings.include, matches)) &&
        std::ranges::none_of(settings.exclude, matches)) {
      selection.entries.push_back({i, name, group});
    } else {
      left_out.push_back(name);
    }
  }
  if (selection.entries.empty() && !(settings.include.empty() && settings.exclude.empty()))
    fail(TW_ERR_ARGUMENT, input.name(), ": the patterns select none of its tensors");
  if (!is_raw && !groups.empty()) check_whole_weights(input, groups, left_out);
  notes.add_tensors(Loss, "left out ", left_out, ", by pattern");
}

std::string renamed(std::string name, const ConvertSettings &settings) {
  for (const std::string_view prefix : settings.strip_prefixes) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return settings.map_name ? settings.map_name(name) : name;
}

// The parts follow a weight that moves to another module. Otherwise each is renamed by itself.
void rename_group(const Group &group, const ConvertSettings &settings, Selection &selection) {
  const std::string name = renamed(group.name(), settings);
  const std::string prefix = name.substr(0, name.rfind('.') + 1);
  const bool moves = prefix != group.prefix && name == prefix + group.suffix;
  selection.new_names[group.name()] = name;
  for (const Part &part : group.parts) {
    if (part.suffix == group.suffix) continue;
    selection.new_names[group.name_of(part)] =
        moves ? prefix + part.suffix : renamed(group.name_of(part), settings);
  }
}

void apply_renaming(const Checkpoint &input, const ConvertSettings &settings, Selection &selection,
                    Notes &notes) {
  NameTable taken;
  Names changes;
  for (Selection::Entry &entry : selection.entries) {
    const std::string old_name = entry.name;
    if (!entry.group) {
      selection.new_names[old_name] = renamed(old_name, settings);
    } else if (!selection.new_names.contains(old_name)) {
      rename_group(*entry.group, settings, selection);
    }
    entry.name = selection.new_name(old_name);
    if (const auto [first, added] = taken.insert(entry.name); !added) {
      fail(TW_ERR_ARGUMENT, quote(input.name(selection.entries[first].index)), " and ",
           quote(old_name), " would both be named ", quote(entry.name));
    }
    if (entry.name != old_name) changes.push_back(concat(old_name, " -> ", entry.name));
  }
  selection.renames = !changes.empty();
  notes.add_tensors(Change, "renamed ", changes);
  if (!selection.renames) notes.add(Change, "renamed nothing: no name matches");
}

}  // namespace

std::string Selection::new_name(std::string_view name) const {
  const auto found = new_names.find(name);
  return found == new_names.end() ? std::string(name) : found->second;
}

Selection select_tensors(const Checkpoint &input, const ConvertSettings &settings, Notes &notes) {
  Selection selection;
  apply_patterns(input, settings, selection, notes);
  if (!settings.strip_prefixes.empty() || settings.map_name)
    apply_renaming(input, settings, selection, notes);
  return selection;
}

}  // namespace tw
