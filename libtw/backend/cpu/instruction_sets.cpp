#include "backend/cpu/instruction_sets.h"

#include <atomic>
#include <string>

#include "core/error.h"
#include "core/text.h"

namespace tw {
namespace {

// The default instruction set is chosen on first use, perhaps by several threads at once.
constinit std::atomic<const InstructionSet *> known_default = nullptr;

const InstructionSet &named(std::string_view name, std::string_view source) {
  for (const InstructionSet &set : kInstructionSets) {
    if (name == set.name && cpu_has(set.needs)) return set;
  }
  std::string choices;
  for (size_t i = 0; const InstructionSet *set = available_instruction_set(i); ++i) {
    choices += concat(i ? ", " : "", set->name);
  }
  fail(TW_ERR_ARGUMENT, source, " is ", quote(name), ", but this machine's kernels are ", choices);
}

}  // namespace

const InstructionSet *available_instruction_set(size_t index) {
  for (const InstructionSet &set : kInstructionSets) {
    if (cpu_has(set.needs) && index-- == 0) return &set;
  }
  return nullptr;
}

const InstructionSet &choose_instruction_set(const char *name) {
  if (name) return named(name, "the kernel asked for");
  if (!known_default) {
    const std::string_view forced = forced_cpu_kernel();
    known_default = forced.empty() ? available_instruction_set(0) : &named(forced, "TW_CPU_KERNEL");
  }
  return *known_default;
}

}  // namespace tw
