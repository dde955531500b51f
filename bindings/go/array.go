package tw

// #include <tw.h>
import "C"

import (
	"math"
	"reflect"
)

// An Operand is a *Tensor or an Array.
type Operand interface {
	view(f *frame) *C.tw_view
}

// view translates an operand that is required.
func (f *frame) view(x Operand) *C.tw_view {
	view := f.optionalView(x)
	if view == nil {
		f.failf(ErrArgument, "an operand is nil")
	}
	return view
}

// optionalView returns NULL for a nil operand, and for one that holds a nil pointer.
func (f *frame) optionalView(x Operand) *C.tw_view {
	if value := reflect.ValueOf(x); x == nil || (value.Kind() == reflect.Pointer && value.IsNil()) {
		return nil
	}
	return x.view(f)
}

// verified returns x, after comparing a tensor from a file with its checksum. That is due before the
// elements are copied, even if the file is mapped.
func (f *frame) verified(x Operand) Operand {
	if t, ok := x.(*Tensor); ok && t != nil {
		f.check(C.tw_tensor_data(f.tensor(t), nil, f.err))
	}
	return x
}

// An Array gives a shape to a Go slice. Products use its memory in place.
type Array[T Element] struct {
	Data  []T
	Shape []int
	// Strides are in elements, and not negative. If they are nil, Data is in C order and has exactly
	// as many elements as the shape.
	Strides []int
}

// ArrayOf returns an Array in C order over data.
func ArrayOf[T Element](data []T, shape ...int) Array[T] { return Array[T]{Data: data, Shape: shape} }

func (a Array[T]) view(f *frame) *C.tw_view {
	if err := a.check(); err != nil {
		f.fail(err)
	}
	view := C.tw_view{
		data:  lend(f, a.Data),
		shape: f.sizes(a.Shape),
		ndim:  narrow(len(a.Shape)),
		dtype: C.tw_dtype(dtypeOf[T]()),
	}
	if a.Strides != nil {
		view.strides = f.sizes(a.Strides)
	}
	return inC(f, view)
}

// check makes sure that the elements lie within the slice, whose length libtw is not told.
func (a Array[T]) check() error {
	count, ok := elementCount(a.Shape)
	if a.Strides == nil && (!ok || count != len(a.Data)) {
		return errorf(ErrShape, "a slice of %d elements doesn't have the shape %v", len(a.Data), a.Shape)
	}
	if a.Strides != nil && (!ok || len(a.Strides) != len(a.Shape) || (count > 0 && !a.inBounds())) {
		return errorf(ErrShape, "the shape %v with strides %v doesn't fit a slice of %d elements",
			a.Shape, a.Strides, len(a.Data))
	}
	return nil
}

func (a Array[T]) inBounds() bool {
	room := len(a.Data) - 1
	for dim, stride := range a.Strides {
		steps := a.Shape[dim] - 1
		if stride < 0 || (steps > 0 && stride > room/steps) {
			return false
		}
		room -= steps * stride
	}
	return room >= 0
}

// elementCount returns false if a size is negative, or the count overflows.
func elementCount(shape []int) (int, bool) {
	count := 1
	for _, size := range shape {
		if size < 0 || (size > 0 && count > math.MaxInt/size) {
			return 0, false
		}
		count *= size
	}
	return count, true
}

// allocate is make, but fails the call where make would end the program.
func allocate[T Element](f *frame, count int) []T {
	const surelyFits = 1 << 24
	if count > surelyFits {
		// Untouched memory costs nothing, so libtw can ask the system for it first.
		probe, err := CPU().Empty(dtypeOf[T](), []int{count}, 0)
		if err != nil {
			f.failf(ErrMemory, "out of memory for %d elements of %v", count, dtypeOf[T]())
		}
		probe.Close()
	}
	return make([]T, count)
}

// newResult allocates the output of an operation. describe asks libtw for its dtype and its shape.
func newResult[T Element](f *frame, describe func(out *C.tw_result) C.tw_status) Array[T] {
	result := (*C.tw_result)(f.zeros(C.sizeof_tw_result))
	f.check(describe(result))
	if DType(result.dtype) != dtypeOf[T]() {
		f.failf(ErrDType, "the result of these operands is %v, not %v", DType(result.dtype), dtypeOf[T]())
	}
	shape := goSizes(&result.shape[0], result.ndim)
	count, _ := elementCount(shape)
	return ArrayOf(allocate[T](f, count), shape...)
}
