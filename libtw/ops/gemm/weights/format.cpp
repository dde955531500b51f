#include "ops/gemm/weights/format.h"

#include "core/dtype.h"
#include "core/error.h"

namespace tw::gemm {

FormatKernels find_kernels(const InstructionSet &set, tw_dtype dtype, tw_dtype a_dtype) {
  const std::span<const WeightFormat> formats = compiled_for<FormatTable>(set);
  for (size_t i = 0; i < formats.size(); ++i) {
    const WeightFormat &format = formats[i];
    if (format.dtype != dtype) continue;
    const auto either = [&](Kernel WeightFormat::*kernel) -> const Kernel & {
      return format.*kernel ? format.*kernel : compiled_for<FormatTable>(set.base())[i].*kernel;
    };
    const Kernel &narrow = either(&WeightFormat::narrow_panels);
    return {narrow && narrow.a_dtype == a_dtype ? narrow : either(&WeightFormat::panels),
            either(&WeightFormat::dots)};
  }
  fail(TW_ERR_INTERNAL, "no weight format stores ", info(dtype).name);
}

}  // namespace tw::gemm
