#include "checkpoint/tensors/dtype_codes.h"

#include <algorithm>

namespace tw {
namespace {

struct Codes {
  tw_dtype dtype;
  std::string_view numpy, safetensors, torch;
};

constexpr Codes kCodes[] = {
    {TW_BOOL, "b1", "BOOL", "Bool"},
    {TW_INT8, "i1", "I8", "Char"},
    {TW_INT16, "i2", "I16", "Short"},
    {TW_INT32, "i4", "I32", "Int"},
    {TW_INT64, "i8", "I64", "Long"},
    {TW_UINT8, "u1", "U8", "Byte"},
    {TW_UINT16, "u2", "U16", ""},
    {TW_UINT32, "u4", "U32", ""},
    {TW_UINT64, "u8", "U64", ""},
    {TW_FLOAT16, "f2", "F16", "Half"},
    {TW_BFLOAT16, "", "BF16", "BFloat16"},
    {TW_FLOAT32, "f4", "F32", "Float"},
    {TW_FLOAT64, "f8", "F64", "Double"},
    {TW_COMPLEX64, "c8", "C64", "ComplexFloat"},
    {TW_COMPLEX128, "c16", "", "ComplexDouble"},
    {TW_FLOAT8_E4M3FN, "", "F8_E4M3", ""},
    {TW_FLOAT8_E4M3FNUZ, "", "F8_E4M3FNUZ", ""},
    {TW_FLOAT8_E5M2, "", "F8_E5M2", ""},
    {TW_FLOAT8_E5M2FNUZ, "", "F8_E5M2FNUZ", ""},
    {TW_FLOAT8_E8M0FNU, "", "F8_E8M0", ""},
    {TW_FLOAT4_E2M1FN_X2, "", "F4", ""},
};

tw_dtype dtype_of(std::string_view code, std::string_view Codes::*column) {
  const auto row = std::ranges::find(kCodes, code, column);
  return code.empty() || row == std::end(kCodes) ? TW_DTYPE_UNKNOWN : row->dtype;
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

}  // namespace tw
