package tw

// #include <tw.h>
import "C"

import (
	"fmt"
	"reflect"
)

// DType is the type of a tensor's elements.
type DType int32

// The dtypes, which are torch's. UnknownDType describes only tensors that can't be read.
const (
	UnknownDType   DType = C.TW_DTYPE_UNKNOWN
	Bool           DType = C.TW_BOOL
	Int8           DType = C.TW_INT8
	Int16          DType = C.TW_INT16
	Int32          DType = C.TW_INT32
	Int64          DType = C.TW_INT64
	Uint8          DType = C.TW_UINT8
	Uint16         DType = C.TW_UINT16
	Uint32         DType = C.TW_UINT32
	Uint64         DType = C.TW_UINT64
	Float16        DType = C.TW_FLOAT16
	BFloat16       DType = C.TW_BFLOAT16
	Float32        DType = C.TW_FLOAT32
	Float64        DType = C.TW_FLOAT64
	Complex32      DType = C.TW_COMPLEX32
	Complex64      DType = C.TW_COMPLEX64
	Complex128     DType = C.TW_COMPLEX128
	Float8E4M3FN   DType = C.TW_FLOAT8_E4M3FN
	Float8E4M3FNUZ DType = C.TW_FLOAT8_E4M3FNUZ
	Float8E5M2     DType = C.TW_FLOAT8_E5M2
	Float8E5M2FNUZ DType = C.TW_FLOAT8_E5M2FNUZ
	Float8E8M0FNU  DType = C.TW_FLOAT8_E8M0FNU
	Float4E2M1FNX2 DType = C.TW_FLOAT4_E2M1FN_X2
	Bits1x8        DType = C.TW_BITS1X8
	Bits2x4        DType = C.TW_BITS2X4
	Bits4x2        DType = C.TW_BITS4X2
	Bits8          DType = C.TW_BITS8
	Bits16         DType = C.TW_BITS16
)

// Int4 is a value for the option Quantize. No tensor has this dtype.
const Int4 DType = C.TW_INT4

// String returns torch's name for the dtype, such as "bfloat16".
func (d DType) String() string {
	if d == Int4 {
		return "int4"
	}
	if name := C.tw_dtype_name(C.tw_dtype(d)); name != nil {
		return C.GoString(name)
	}
	return fmt.Sprintf("DType(%d)", int32(d))
}

// Size returns the bytes in one element.
func (d DType) Size() int { return int(C.tw_dtype_size(C.tw_dtype(d))) }

// Float is the types that products and parameters are in.
type Float interface{ ~float32 | ~float64 }

// Element is the Go types that have a dtype.
type Element interface {
	Float | ~bool | ~complex64 | ~complex128 |
		~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

var dtypeOfKind = [...]DType{
	reflect.Bool: Bool,
	reflect.Int:  Int64, reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint: Uint64, reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}

func dtypeOf[T Element]() DType {
	var zero T
	return dtypeOfKind[reflect.TypeOf(zero).Kind()]
}
