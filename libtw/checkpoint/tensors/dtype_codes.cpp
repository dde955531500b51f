#include "checkpoint/tensors/dtype_codes.h"

#include <algorithm>

namespace tw {
namespace {

struct Codes {
  tw_dtype dtype;
  std::string_view numpy, safetensors, torch;
  int64_t export_number;  // 0 if there is none
};

constexpr Codes kCodes[] = {
    {TW_BOOL, "b1", "BOOL", "Bool", 12},
    {TW_INT8, "i1", "I8", "Char", 2},
    {TW_INT16, "i2", "I16", "Short", 3},
    {TW_INT32, "i4", "I32", "Int", 4},
    {TW_INT64, "i8", "I64", "Long", 5},
    {TW_UINT8, "u1", "U8", "Byte", 1},
    {TW_UINT16, "u2", "U16", "", 28},
    {TW_UINT32, "u4", "U32", "", 34},
    {TW_UINT64, "u8", "U64", "", 35},
    {TW_FLOAT16, "f2", "F16", "Half", 6},
    {TW_BFLOAT16, "", "BF16", "BFloat16", 13},
    {TW_FLOAT32, "f4", "F32", "Float", 7},
    {TW_FLOAT64, "f8", "F64", "Double", 8},
    {TW_COMPLEX32, "", "", "", 9},
    {TW_COMPLEX64, "c8", "C64", "ComplexFloat", 10},
    {TW_COMPLEX128, "c16", "", "ComplexDouble", 11},
    {TW_FLOAT8_E4M3FN, "", "F8_E4M3", "", 29},
    {TW_FLOAT8_E4M3FNUZ, "", "F8_E4M3FNUZ", "", 31},
    {TW_FLOAT8_E5M2, "", "F8_E5M2", "", 30},
    {TW_FLOAT8_E5M2FNUZ, "", "F8_E5M2FNUZ", "", 32},
    {TW_FLOAT8_E8M0FNU, "", "F8_E8M0", "", 33},
    {TW_FLOAT4_E2M1FN_X2, "", "F4", "", 0},
};

template <class Code>
tw_dtype dtype_of(Code code, Code Codes::*column) {
  const auto row = std::ranges::find(kCodes, code, column);
  return code == Code() || row == std::end(kCodes) ? TW_DTYPE_UNKNOWN : row->dtype;
}

std::string_view code_of(tw_dtype dtype, std::string_view Codes::*column) {
  const auto row = std::ranges::find(kCodes, dtype, &Codes::dtype);
  return row == std::end(kCodes) ? "" : row->*column;
}

}  // namespace

tw_dtype dtype_of_numpy_code(std::string_view code) { return dtype_of(code, &Codes::numpy); }
std::string_view numpy_code(tw_dtype dtype) { return code_of(dtype, &Codes::numpy); }

tw_dtype dtype_of_safetensors_code(std::string_view code) {
  return dtype_of(code, &Codes::safetensors);
}
std::string_view safetensors_code(tw_dtype dtype) { return code_of(dtype, &Codes::safetensors); }

tw_dtype dtype_of_torch_code(std::string_view code) { return dtype_of(code, &Codes::torch); }
std::string_view torch_code(tw_dtype dtype) { return code_of(dtype, &Codes::torch); }

tw_dtype dtype_of_export_number(int64_t number) { return dtype_of(number, &Codes::export_number); }

}  // namespace tw
