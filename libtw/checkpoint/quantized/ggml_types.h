// The element types of ggml, which GGUF files use, and how to unpack the quantized ones.
#pragma once

#include <string_view>

#include "core/quantized.h"
#include "tw.h"

namespace tw::quantized {

// A type stores each run of `block` elements of a row in `block_bytes` bytes.
struct GgmlType {
  uint32_t number;
  const char *name;
  int64_t block, block_bytes;
  tw_dtype dtype = TW_DTYPE_UNKNOWN;  // for a type that is not quantized

  // Writes `block` as block number `index` of `into`. It is null if libtw can't decode the type.
  void (*unpack)(const uint8_t *block, const CodedRows &into, int64_t index) = nullptr;
  // The members below are as in Coding.
  int bits = 8;
  uint8_t zero = 0;
  bool has_offsets = false;
  int64_t sub_block = 0;
  const int8_t *levels = nullptr;

  Coding coding(int64_t rows, int64_t columns) const;
};

// These return null for an unknown type.
const GgmlType *find_ggml_type(uint32_t number);
const GgmlType *find_ggml_type(std::string_view name);

}  // namespace tw::quantized
