package tw

// #include "shim.h"
import "C"

import (
	"fmt"
	"unsafe"
)

// A Tensor is a strided view of elements in libtw's memory, in a checkpoint or on a GPU. Each method
// that returns a Tensor gives a new one, which needs its own Close and may outlast the one it came from.
type Tensor struct{ ptr *C.tw_tensor }

// NewTensor returns a copy of an operand, in C order.
func NewTensor(source Operand) (*Tensor, error) {
	if tensor, ok := source.(*Tensor); ok {
		return tensor.Convert(tensor.DType())
	}
	var x [1]operand
	if err := resolveAll(x[:], 1, source); err != nil {
		return nil, err
	}
	return newTensor(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.twgo_copy(x[0].tensor, x[0].data, x[0].layout, out, e)
	})
}

type tensorMaker func(out **C.tw_tensor, e *C.tw_error) C.tw_status

func newTensor(create tensorMaker) (*Tensor, error) {
	t := new(Tensor)
	var e C.tw_error
	if err := check(create(&t.ptr, &e), &e); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tensor) handle() *C.tw_tensor {
	if t == nil {
		return nil
	}
	return t.ptr
}

func (t *Tensor) resolve() (operand, error) {
	if t.handle() == nil {
		return operand{}, errorf(ErrClosed, "the tensor is nil or closed")
	}
	return operand{tensor: t.ptr}, nil
}

func (t *Tensor) dims() []int { return t.Shape() }

// Close releases the tensor. The error is always nil.
func (t *Tensor) Close() error {
	if t.handle() != nil {
		C.tw_tensor_release(t.ptr)
		t.ptr = nil
	}
	return nil
}

func (t *Tensor) describe() C.tw_view { return C.tw_tensor_describe(t.handle()) }

func copyOfSizes(values *C.int64_t, count C.int32_t) []int {
	return append([]int{}, unsafe.Slice((*int)(unsafe.Pointer(values)), count)...)
}

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return DType(t.describe().dtype) }

// Shape returns the size of each dimension.
func (t *Tensor) Shape() []int {
	view := t.describe()
	return copyOfSizes(view.shape, view.ndim)
}

// Strides returns the step along each dimension, in elements.
func (t *Tensor) Strides() []int {
	view := t.describe()
	return copyOfSizes(view.strides, view.ndim)
}

// String returns the dtype and the shape, as in "float32[10 64]".
func (t *Tensor) String() string {
	if t.handle() == nil {
		return "closed tensor"
	}
	if device := t.Device(); device != CPU() {
		return fmt.Sprintf("%v%v on %v", t.DType(), t.Shape(), device)
	}
	return fmt.Sprintf("%v%v", t.DType(), t.Shape())
}

func (t *Tensor) derive(create tensorMaker) (*Tensor, error) {
	if _, err := t.resolve(); err != nil {
		return nil, err
	}
	return newTensor(create)
}

// Slice returns a view of start:stop:step along dim, as in Python: negative values count from the
// end, and bounds are clamped.
func (t *Tensor) Slice(dim, start, stop, step int) (*Tensor, error) {
	return t.derive(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.tw_tensor_slice(t.ptr, narrow(dim), C.int64_t(start), C.int64_t(stop), C.int64_t(step), out, e)
	})
}

// Index returns a view of the part at index along dim, which is dropped.
func (t *Tensor) Index(dim, index int) (*Tensor, error) {
	return t.derive(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.tw_tensor_index(t.ptr, narrow(dim), C.int64_t(index), out, e)
	})
}

// Permute returns a view with its dimensions in this order.
func (t *Tensor) Permute(dims ...int) (*Tensor, error) {
	return t.derive(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.tw_tensor_permute(t.ptr, narrow(len(dims)), sizes(dims), out, e)
	})
}

// Reshape returns a view in another shape, of which one size may be -1. Where strides can't express
// that, the error matches ErrShape; use Convert first.
func (t *Tensor) Reshape(shape ...int) (*Tensor, error) {
	return t.derive(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.tw_tensor_reshape(t.ptr, narrow(len(shape)), sizes(shape), out, e)
	})
}

// Expand returns a view that repeats dimensions of size 1. A size of -1 is kept.
func (t *Tensor) Expand(shape ...int) (*Tensor, error) {
	return t.derive(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.tw_tensor_expand(t.ptr, narrow(len(shape)), sizes(shape), out, e)
	})
}

// Convert returns a copy in C order and in dtype, which may be the tensor's own.
func (t *Tensor) Convert(dtype DType) (*Tensor, error) {
	return t.derive(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
		return C.tw_tensor_convert(t.ptr, C.tw_dtype(dtype), out, e)
	})
}

// Bytes returns a copy of the elements in C order, little-endian.
func (t *Tensor) Bytes() ([]byte, error) { return read[byte](t, t.DType(), t.DType().Size()) }

// Values returns a copy of the tensor's elements in C order, converted to T.
func Values[T Element](t *Tensor) ([]T, error) { return read[T](t, dtypeOf[T](), 1) }

// checkReadable also checks a file's checksum, as is due before any copy. It accepts nil.
func checkReadable(tensor *C.tw_tensor) error {
	if tensor == nil {
		return nil
	}
	var e C.tw_error
	return check(C.tw_tensor_data(tensor, nil, &e), &e)
}

func read[T Element](t *Tensor, dtype DType, perElement int) ([]T, error) {
	if _, err := t.resolve(); err != nil {
		return nil, err
	}
	// A meta tensor may be huge and hold nothing, so ask before allocating.
	if err := checkReadable(t.ptr); err != nil {
		return nil, err
	}
	var e C.tw_error
	count, _ := elementCount(t.Shape())
	data, err := allocate[T](count * perElement)
	if err == nil {
		err = check(C.twgo_read(t.ptr, start(data), C.tw_dtype(dtype), &e), &e)
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}
