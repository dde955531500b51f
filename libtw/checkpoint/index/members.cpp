#include "checkpoint/index/members.h"

#include <algorithm>

#include "checkpoint/document/values.h"

namespace tw {
namespace {

using pickle::Object;

constexpr std::string_view kModuleTables[] = {"_parameters", "_buffers", "_modules"};
constexpr std::string_view kGraphTables[] = {"_node", "_adj"};

bool is_among(Value key, std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return key.is_text(name); });
}

bool has_attributes(const Object &object, std::span<const std::string_view> names) {
  // The search is bounded, so that many objects which share a huge state can't take long.
  constexpr size_t kMaxSearched = 2048;
  const Value state = meaning(object.state);
  if (!state.is(Kind::Dict)) return false;
  const Values entries = state.node().items.values();
  size_t found = 0;
  for (size_t i = 0; i < std::min(entries.size(), kMaxSearched) && found < names.size(); i += 2)
    found += is_among(entries[i], names);
  return found == names.size();
}

bool is_module(Value object) {
  return callable_of(object).module.starts_with("__torch__") ||
         has_attributes(object.object(), kModuleTables);
}

constexpr uint32_t kPartCount = 5;

// What an instance pickles: its class, its arguments, its keywords, its __dict__ and its __slots__.
Value part_of(const Object &object, uint32_t index) {
  switch (index) {
    // Below protocol 4, an instance made with keywords is a call of a functools.partial.
    case 0: return meaning(object.callable).is(Kind::Object) ? object.callable : Value();
    case 1: return object.args;
    case 2: return object.kwargs;
  }
  const Value state = meaning(object.state);
  const Values pair = state.is(Kind::Tuple) ? state.node().items.values() : Values();
  const bool has_slots = pair.size() == 2 && (pair[0].is(Kind::Dict) || pair[0].is(Kind::None)) &&
                         pair[1].is(Kind::Dict);
  return has_slots ? pair[index - 3] : index == 3 ? state : Value();
}

}  // namespace

ModulePart module_part(const Member &member, ModulePart parent) {
  if (member.value.is(Kind::Object) && is_module(member.value)) return ModulePart::Module;
  if (parent == ModulePart::State && is_among(member.key, kModuleTables)) return ModulePart::Table;
  const bool is_state = parent == ModulePart::Module && !member.value.is(Kind::Object);
  return is_state ? ModulePart::State : ModulePart::None;
}

bool is_networkx_graph(Value value) {
  return value.is(Kind::Object) && has_attributes(value.object(), kGraphTables);
}

bool Members::find_in_object(Member &member) {
  const Object &object = value_.object();
  if (!is_instance(value_) || object.items.size > 0 || object.entries.size > 0) {
    return find_entry(object.entries.values(), position_ - object.items.size, member);
  }
  member.key = {};
  for (; position_ < kPartCount; ++position_) {
    member.value = part_of(object, position_);
    const bool is_empty = member.value.is(Kind::Tuple) && member.value.node().items.size == 0;
    if (member.value.present() && !member.value.is(Kind::None) && !is_empty) return true;
  }
  return false;
}

}  // namespace tw
