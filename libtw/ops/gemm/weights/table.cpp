// The table of weight formats. This file is compiled once for each instruction set.
#include "ops/gemm/weights/bfloat16.h"
#include "ops/gemm/weights/float16.h"
#include "ops/gemm/weights/floats.h"
#include "ops/gemm/weights/int8.h"

namespace tw::gemm {
namespace {

constexpr WeightFormat kRows[] = {
    float_weights<Target, float>(),   //
    float_weights<Target, double>(),  //
    float16_weights<Target>(),        //
    bfloat16_weights<Target>(),       //
    int8_weights<Target>(),           //
};
constexpr std::span<const WeightFormat> kFormats = kRows;

}  // namespace

template <size_t>
const std::span<const WeightFormat> &FormatTable::get() {
  return kFormats;
}
template const std::span<const WeightFormat> &FormatTable::get<kTargetIndex>();

}  // namespace tw::gemm
