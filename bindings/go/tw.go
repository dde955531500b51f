// Package tw runs exported PyTorch models, opens PyTorch checkpoints without executing anything in
// them, and multiplies with their weights. It is a thin wrapper of the C library libtw, and needs cgo.
// The module of a release holds that library. A checkout finds it through pkg-config instead, and there
// the build tag tw_static links libtw.a, so that the program runs where libtw is not installed.
//
// A Model, a Checkpoint, a Tensor and a Linear hold C memory, and have a Close method, which may be
// called twice. Goroutines may share them, but only a Model may be closed while another goroutine is
// using it. A ParamsProvider holds only Go memory.
package tw

// #include <tw.h>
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

// Version returns libtw's release, such as "0.2.0".
func Version() string { return C.GoString(C.tw_version()) }

// SetNumThreads sets how many threads share a large product or copy. Zero restores the default:
// TW_NUM_THREADS, or what the affinity mask and the CPU quota allow.
func SetNumThreads(count int) error {
	return call(func(f *frame) C.tw_status { return C.tw_set_num_threads(narrow(count), f.err) })
}

// NumThreads returns how many threads share a large product or copy.
func NumThreads() int { return int(C.tw_get_num_threads()) }

// CPUKernels returns the kernels that this machine can run, fastest first.
func CPUKernels() []string {
	return stringsOf(func(i C.size_t) *C.char { return C.tw_cpu_kernel(i) })
}

// narrow clamps value to 32 bits, so that a value which is out of range stays so, and libtw refuses it.
func narrow(value int) C.int32_t {
	switch {
	case value > math.MaxInt32:
		return math.MaxInt32
	case value < math.MinInt32:
		return math.MinInt32
	}
	return C.int32_t(value)
}

// stringsOf collects at(0), at(1) and so on, up to the first NULL.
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

func goSizes(values *C.int64_t, count C.int32_t) []int {
	return append([]int{}, unsafe.Slice((*int)(unsafe.Pointer(values)), count)...)
}
