package tw

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"unsafe"
)

func TestAnOptionThatCannotBeTranslatedStopsTheCall(t *testing.T) {
	x, y := ArrayOf([]float32{2}, 1, 1), ArrayOf([]float32{7}, 1, 1)
	failsWith(t, Gemm(1, x, x, 0, y, &GemmOptions{Bias: ArrayOf([]float32{1}, 2)}), ErrShape)
	failsWith(t, Gemm(1, x, x, 0, y, &GemmOptions{Kernel: "portable\x00"}), ErrArgument, "kernel", "NUL")
	equal(t, y.Data, []float32{7})

	path := filepath.Join(t.TempDir(), "x.pt")
	failsWith(t, Save(path, x, &SaveOptions{Format: "npz\x00"}), ErrArgument, "format", "NUL")
	failsWith(t, errorOf(os.Stat(path)), os.ErrNotExist)
}

var global = [2]float32{3, 4}

func TestOperandsMayLieInAnyMemory(t *testing.T) {
	page := must(syscall.Mmap(-1, 0, 4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE))
	defer syscall.Munmap(page)
	mapped := unsafe.Slice((*float32)(unsafe.Pointer(&page[0])), 2)
	copy(mapped, global[:])
	equal(t, must(MatMul[float32](ArrayOf(mapped, 2), ArrayOf(global[:], 2))).Data, []float32{25})
}

func TestOpeningBytesInsideAStructWithPointers(t *testing.T) {
	holder := &struct {
		file [1 << 14]byte
		next *int
	}{next: new(int)}
	size := copy(holder.file[:], must(os.ReadFile(modelFile)))
	equal(t, keep(t, must(OpenBytes(holder.file[:size]))).Format(), "torch-zip")
}

func TestTemporaryOperandsSurviveCollections(t *testing.T) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i < 20; i++ {
			runtime.GC()
		}
	}()
	const n = 16
	want := plainProduct[float32](integers[float32](1, n*n, 3), integers[float32](2, n*n, 3), n)
	for {
		got := must(MatMul[float32](ArrayOf(integers[float32](1, n*n, 3), n, n), ArrayOf(integers[float32](2, n*n, 3), n, n)))
		equal(t, got.Data, want)
		select {
		case <-done:
			return
		default:
		}
	}
}
