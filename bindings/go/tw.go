// Package tw opens PyTorch checkpoints without running anything in them, and multiplies with their
// weights. It is a thin wrapper of the C library libtw, which it finds through pkg-config. The
// build tag tw_static links libtw.a, so that the program runs where libtw is not installed.
//
// A Checkpoint, a Tensor and a Linear hold C memory, and have a Close method, which may be called
// twice. Goroutines may share them, but none may be using one while it is closed. A ParamsProvider
// holds only Go memory.
package tw

/*
#cgo !tw_static pkg-config: tw
#cgo tw_static pkg-config: tw-static
// The build cache ignores pkg-config lines, so without this it would take one build for the other.
#cgo tw_static CFLAGS: -DTW_GO_STATIC
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"math"
	"unsafe"
)

func init() {
	// Go's build cache can't tell when pkg-config starts to name another library.
	if found := C.tw_abi_version(); found < C.TW_ABI_VERSION {
		panic(fmt.Sprintf("tw: built for ABI %d, but libtw %s has ABI %d; upgrade libtw, or rebuild with `go build -a`",
			C.TW_ABI_VERSION, Version(), found))
	}
}

// Version returns libtw's release, such as "0.1.0".
func Version() string { return C.GoString(C.tw_version()) }

// SetNumThreads sets how many threads share a large product or copy. Zero restores the default:
// TW_NUM_THREADS, or what the affinity mask and the CPU quota allow.
func SetNumThreads(count int) error {
	var e C.tw_error
	return check(C.tw_set_num_threads(narrow(count), &e), &e)
}

// NumThreads returns how many threads share a large product or copy.
func NumThreads() int { return int(C.tw_get_num_threads()) }

// CPUKernels returns the kernels that this machine can run, fastest first.
func CPUKernels() []string {
	return stringsOf(func(i C.size_t) *C.char { return C.tw_cpu_kernel(i) })
}

// narrow clamps, which leaves a value that is out of range for libtw to refuse.
func narrow(value int) C.int32_t {
	switch {
	case value > math.MaxInt32:
		return math.MaxInt32
	case value < math.MinInt32:
		return math.MinInt32
	}
	return C.int32_t(value)
}

// stringsOf collects C strings up to a NULL.
func stringsOf(at func(C.size_t) *C.char) []string {
	var all []string
	for item := at(0); item != nil; item = at(C.size_t(len(all))) {
		all = append(all, C.GoString(item))
	}
	return all
}

func goString(text C.tw_str) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(text.data)), text.size))
}

// start returns the address of a slice's elements, for the length of one call.
func start[T any](data []T) *C.char {
	if len(data) == 0 {
		return nil
	}
	return (*C.char)(unsafe.Pointer(&data[0]))
}

// sizes passes ints as they are, since libtw runs only on 64-bit machines.
func sizes(values []int) *C.int64_t { return (*C.int64_t)(unsafe.Pointer(start(values))) }

var _ [unsafe.Sizeof(int(0))]byte = [unsafe.Sizeof(C.int64_t(0))]byte{}
