#include "ops/gemm/weights/format.h"

#include "core/dtype.h"
#include "core/error.h"

namespace tw::gemm {
namespace {

[[noreturn]] void refuse_quantizing(std::span<const WeightFormat> formats) {
  std::string choices;
  for (const WeightFormat &format : formats) {
    if (format.quantize) choices += concat(choices.empty() ? "" : " or ", info(format.dtype).name);
  }
  fail(TW_ERR_ARGUMENT, "a layer can only be quantized to ", choices);
}

}  // namespace

FormatKernels find_kernels(const InstructionSet &set, tw_dtype dtype, bool is_scaled,
                           tw_dtype a_dtype) {
  const std::span<const WeightFormat> formats = compiled_for<FormatTable>(set);
  for (size_t i = 0; i < formats.size(); ++i) {
    const WeightFormat &format = formats[i];
    if (format.dtype != dtype || (format.scales != Scales::None) != is_scaled) continue;
    const auto either = [&](Kernel WeightFormat::*kernel) -> const Kernel & {
      return format.*kernel ? format.*kernel : compiled_for<FormatTable>(set.base())[i].*kernel;
    };
    const Kernel &narrow = either(&WeightFormat::narrow_panels);
    return {format, narrow && narrow.a_dtype == a_dtype ? narrow : either(&WeightFormat::panels),
            either(&WeightFormat::dots)};
  }
  if (is_scaled) refuse_quantizing(formats);
  fail(TW_ERR_INTERNAL, "no weight format stores ", info(dtype).name);
}

}  // namespace tw::gemm
