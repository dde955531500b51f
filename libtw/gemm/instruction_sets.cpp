#include "gemm/instruction_sets.h"

#include <atomic>
#include <string>

#include "core/error.h"
#include "core/text.h"

namespace tw::gemm {

extern const Kernels kAmxKernels, kAvx512Bf16Kernels, kAvx512VnniKernels, kAvx512Kernels,
    kAvxVnniKernels, kAvx2Kernels, kNeonBf16Kernels, kNeonDotKernels, kNeonKernels,
    kPortableKernels;

namespace {

// Fastest first.
constexpr InstructionSet kInstructionSets[] = {
#if defined(__x86_64__)
#if !defined(TW_WITHOUT_AVX512)
    {"amx", kAvx512 | kAvx512Vnni | kAmx, kAmxKernels, &kAvx512Kernels},
    {"avx512_bf16", kAvx512 | kAvx512Vnni | kAvx512Bf16, kAvx512Bf16Kernels, &kAvx512Kernels},
    {"avx512_vnni", kAvx512 | kAvx512Vnni, kAvx512VnniKernels, &kAvx512Kernels},
    {"avx512", kAvx512, kAvx512Kernels},
#endif
    {"avx_vnni", kAvx2 | kAvxVnni, kAvxVnniKernels, &kAvx2Kernels},
    {"avx2", kAvx2, kAvx2Kernels},
#elif defined(__aarch64__)
    {"neon_bf16", kNeonDot | kNeonBf16, kNeonBf16Kernels, &kNeonKernels},
    {"neon_dot", kNeonDot, kNeonDotKernels, &kNeonKernels},
    {"neon", 0, kNeonKernels},
#endif
    {"portable", 0, kPortableKernels},
};

// Found on first use, perhaps by several threads at once.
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

// Without dot instructions, bfloat16 in A is widened first.
const Kernel &find(const InstructionSet &set, const Kernel (Kernels::*kind)[kFormats],
                   Format format) {
  for (const Kernels *kernels : {&set.kernels, set.base}) {
    const Kernel *kernel = kernels ? &(kernels->*kind)[static_cast<int>(format)] : nullptr;
    if (kernel && kernel->multiply) return *kernel;
  }
  if (format != Format::BFloat16Both)
    fail(TW_ERR_INTERNAL, "the kernel ", set.name, " lacks a format");
  return find(set, kind, Format::BFloat16);
}

}  // namespace

const Kernel &InstructionSet::panel_kernel(Format format) const {
  return find(*this, &Kernels::panels, format);
}

const Kernel &InstructionSet::dot_kernel(Format format) const {
  return find(*this, &Kernels::dots, format);
}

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

}  // namespace tw::gemm
