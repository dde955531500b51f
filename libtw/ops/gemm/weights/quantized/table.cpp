// The table of packed formats. This file is compiled once for each instruction set.
#include "backend/cpu/target.h"
#include "ops/gemm/cpu/quantized/kernels/describe.h"
#include "ops/gemm/weights/quantized/float4.h"
#include "ops/gemm/weights/quantized/float8.h"
#include "ops/gemm/weights/quantized/int4.h"
#include "ops/gemm/weights/quantized/int4_table.h"
#include "ops/gemm/weights/quantized/int6.h"
#include "ops/gemm/weights/quantized/whole.h"

namespace tw::gemm::quantized {
namespace {

using Set = Target;

constexpr Format kRows[] = {
    describe<Int4Codes<Set>, DotsOr<Set, SmallPairs>>(),
    describe<Int6Codes<Set>, DotsOr<Set, CenteredPairs>>(),
    describe<WholeCodes<Set, uint8_t>, DotsOr<Set, SplitPairs>>(),
    describe<Int4TableCodes<Set>, DotsOr<Set, CenteredPairs>>(),
    describe<Int4TableCodes<Set>, DotsOr<Set, SplitPairs>>(),
    describe<Float4Codes<Set>, Floats<Set>>(),
    describe<Float8Codes<Set>, Floats<Set>>(),
    describe<WholeCodes<Set, float>, Floats<Set>>(),
};
constexpr const Format *kFormats = kRows;

}  // namespace

template <size_t>
const Format *const &FormatTable::get() {
  return kFormats;
}
template const Format *const &FormatTable::get<kTargetIndex>();

}  // namespace tw::gemm::quantized
