// dill pickles some types and functions as calls that look them up. These rules find the globals
// that such calls would give, so that the other rules apply to them.
#include "checkpoint/rules/interpreter.h"

namespace tw {
namespace {

// _load_type(name) gives one of Python's built-in types. Only the four below have rules.
Value load_type(const Call &call) {
  for (const std::string_view name : {"set", "frozenset", "bytes", "bytearray"}) {
    if (call.arg(0).is_text(name)) return call.heap.global("builtins", name);
  }
  return {};
}

// A function of an extension module is getattr(_import_module(module), name).
Value get_attribute(const Call &call) {
  const Value owner = call.arg(0), name = call.arg(1);
  if (callable_of(owner).name != "_import_module" || !name.is_text()) return {};
  const Values args = items_in(owner.object().args);
  if (args.empty() || !args[0].is_text()) return {};
  return call.heap.global(args[0].text(), name.text());
}

constexpr Rule kRules[] = {
    {"dill._dill", "_load_type", load_type},
    {"dill._dill", "_get_attr", get_attribute},
    {"builtins", "getattr", get_attribute},
};

}  // namespace

std::span<const Rule> dill_rules() { return kRules; }

}  // namespace tw
