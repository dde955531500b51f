package tw

// #include "shim.h"
import "C"

import (
	"math"
	"reflect"
)

// An Operand is a *Tensor or an Array.
type Operand interface {
	resolve() (operand, error)
	dims() []int
}

// operand is what shim.h takes. The zero value is no operand.
type operand struct {
	tensor *C.tw_tensor
	data   *C.char
	layout *C.int64_t
}

// resolveAll fills `out`. Only operands from `required` on may be nil.
func resolveAll(out []operand, required int, given ...Operand) (err error) {
	for i, one := range given {
		if value := reflect.ValueOf(one); one != nil && !(value.Kind() == reflect.Pointer && value.IsNil()) {
			out[i], err = one.resolve()
		} else if i < required {
			err = errorf(ErrArgument, "an operand is nil")
		}
		if err != nil {
			return err
		}
	}
	return nil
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

func (a Array[T]) dims() []int { return a.Shape }

// resolve checks what libtw can't: that the elements lie within the slice.
func (a Array[T]) resolve() (operand, error) {
	ndim := len(a.Shape)
	layout := append(append(make([]int, 0, 2+2*ndim), int(dtypeOf[T]()), ndim), a.Shape...)
	count, ok := elementCount(a.Shape)
	if a.Strides == nil {
		if !ok || count != len(a.Data) {
			return operand{}, errorf(ErrShape, "a slice of %d elements doesn't have the shape %v", len(a.Data), a.Shape)
		}
		layout = layout[:cap(layout)]
		for dim, stride := ndim-1, 1; dim >= 0; dim-- {
			layout[2+ndim+dim] = stride
			stride *= a.Shape[dim]
		}
	} else if layout = append(layout, a.Strides...); !ok || len(a.Strides) != ndim || (count > 0 && !a.inBounds()) {
		return operand{}, errorf(ErrShape, "the shape %v with strides %v doesn't fit a slice of %d elements",
			a.Shape, a.Strides, len(a.Data))
	}
	return operand{data: start(a.Data), layout: sizes(layout)}, nil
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

// elementCount is false for a negative size or an overflow.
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

// allocate is make, with an error where make would end the program.
func allocate[T Element](count int) ([]T, error) {
	const surelyFits = 1 << 24
	if count > surelyFits {
		// Untouched memory costs nothing, so libtw can ask the system first.
		probe, err := newTensor(func(out **C.tw_tensor, e *C.tw_error) C.tw_status {
			return C.tw_tensor_empty(C.tw_dtype(dtypeOf[T]()), 1, sizes([]int{count}), out, e)
		})
		if err != nil {
			return nil, errorf(ErrMemory, "out of memory for %d elements of %v", count, dtypeOf[T]())
		}
		probe.Close()
	}
	return make([]T, count), nil
}
