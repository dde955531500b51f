package tw

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// needGPU skips the test, with the reason, unless a GPU or a stand-in for its driver can be used.
func needGPU(t *testing.T) Device {
	err := CUDA(0).Synchronize(0)
	if errors.Is(err, ErrUnsupported) {
		t.Skip(err)
	}
	equal(t, err, nil)
	return CUDA(0)
}

func upload(t *testing.T, source Operand, dtype DType) *Tensor {
	return keep(t, must(keep(t, must(NewTensor(source))).CopyTo(CUDA(0), dtype, 0)))
}

func download(t *testing.T, source *Tensor) []float32 {
	return must(Values[float32](keep(t, must(source.CopyTo(CPU(), Float32, 0)))))
}

func TestTheCPUIsADevice(t *testing.T) {
	equal(t, []string{CPU().String(), CUDA(3).String()}, []string{"cpu", "cuda:3"})
	equal(t, []error{CPU().WarmUp(), CPU().Synchronize(0)}, []error{nil, nil})
	copied := keep(t, must(CPU().Empty(Float16, []int{2}, 0)))
	equal(t, Copy(copied, ArrayOf([]int32{3, 4}, 2), 0), nil)
	equal(t, copied.Device(), CPU())
	equal(t, download(t, copied), []float32{3, 4})
}

func TestLoadSkipsOnlyIfAsked(t *testing.T) {
	odd := keep(t, must(Open(oddFile)))
	failsWith(t, errorOf(odd.Load(nil)), ErrUnsupported, "meta")
	var skipped []string
	loaded := must(odd.Load(&LoadOptions{Skip: func(name, _ string) { skipped = append(skipped, name) }}))
	for _, tensor := range loaded {
		equal(t, keep(t, tensor).Device(), CPU())
	}
	equal(t, skipped, []string{"meta"})
	equal(t, len(loaded), 2)
	equal(t, must(Values[float32](loaded["plain"])), []float32{1})
}

func TestGPUIsDescribedAndWarmedUp(t *testing.T) {
	gpu := needGPU(t)
	first := must(GPUs())[0]
	equal(t, first.Device == gpu && first.Name != "" && first.Major >= 8 && first.Multiprocessors > 0, true)
	equal(t, len(CUDAKernels()) > 0, true)
	equal(t, gpu.WarmUp(), nil)
}

func TestGPUProducts(t *testing.T) {
	gpu := needGPU(t)
	const m, n, k = 21, 37, 19 // with these values, every sum is exact in bfloat16
	a, b := ArrayOf(integers[float32](1, m*k, 3), m, k), ArrayOf(integers[float32](2, k*n, 3), k, n)
	want := plainProduct[float32](a.Data, b.Data, k)
	for dtype, result := range map[DType]DType{Float64: Float64, Float32: Float32, Float16: Float16, BFloat16: BFloat16, Int8: Int32} {
		c := keep(t, must(gpu.Empty(result, []int{m, n}, 0)))
		equal(t, Gemm(1, upload(t, a, dtype), upload(t, b, dtype), 0, c, nil), nil)
		equal(t, download(t, c), want)
	}
}

func TestGPUOptions(t *testing.T) {
	gpu := needGPU(t)
	a := upload(t, ArrayOf([]float32{1, 2, 3, 4, 5, 6}, 3, 2), Float32)
	b := upload(t, ArrayOf([]float32{1, 0, 0, -1}, 2, 2), Float32)
	c := upload(t, ArrayOf([]float32{10, 20, 30, 40}, 2, 2), Float32)
	options := GemmOptions{
		Bias:       upload(t, ArrayOf([]float32{0, 5}, 2), Float32),
		Activation: ReLU,
		Gather:     upload(t, ArrayOf([]int{2, 0, 1}, 3), Int64),
		Scatter:    upload(t, ArrayOf([]int{1, 1, 0}, 3), Int32),
		AllowTF32:  true,
	}
	equal(t, Gemm(2, a, b, 0.5, c, &options), nil)
	equal(t, download(t, c), []float32{5 + 6, 10, 15 + 10 + 2, 20 + 1})

	options.Gather = upload(t, ArrayOf([]int{2, 3, 1}, 3), Int64)
	equal(t, Gemm(2, a, b, 1, c, &options), nil)
	failsWith(t, gpu.Synchronize(0), ErrIndex, "the index 3")
}

func TestGPULayerIsSharedByGoroutines(t *testing.T) {
	gpu := needGPU(t)
	const m, n, k = 6, 10, 40
	x, b := ArrayOf(integers[float32](1, m*k, 3), m, k), ArrayOf(integers[float32](2, k*n, 3), k, n)
	layer := keep(t, must(NewLinear(keep(t, must(upload(t, b, BFloat16).Permute(1, 0))), nil)))
	input, results := upload(t, x, Float32), make([]Array[float32], 4)
	var group sync.WaitGroup
	for i := range results {
		y, result := keep(t, must(gpu.Empty(Float32, []int{m, n}, 0))), ArrayOf(make([]float32, m*n), m, n)
		results[i] = result
		group.Add(1)
		go func() {
			defer group.Done()
			for _, err := range []error{layer.Apply(input, y, nil), Copy(result, y, 0)} {
				if err != nil {
					t.Error(err)
				}
			}
		}()
	}
	group.Wait()
	for _, result := range results {
		equal(t, result.Data, plainProduct[float32](x.Data, b.Data, k))
	}
}

// Each row of the weight holds multiples of one step from -8 to 7, and so is exact in 4 bits.
func TestGPULayerIsQuantized(t *testing.T) {
	gpu := needGPU(t)
	weight := ArrayOf([]float32{-8, 7, 3, 0, 4, -2, 0.5, 1}, 2, 4)
	options := &LinearOptions{Quantize: Int4}
	layer := keep(t, must(NewLinear(upload(t, weight, Float16), options)))
	x, y := upload(t, ArrayOf([]float32{1, 2, 4, 8}, 4), BFloat16), keep(t, must(gpu.Empty(BFloat16, []int{2}, 0)))
	equal(t, layer.Apply(x, y, nil), nil)
	equal(t, download(t, y), []float32{18, 10})
}

func TestGPUHoldsACheckpointsTensors(t *testing.T) {
	gpu := needGPU(t)
	model := keep(t, must(Open("testdata/model.pt")))
	for _, name := range model.Names() {
		stored := keep(t, must(model.Tensor(name)))
		there := keep(t, must(stored.CopyTo(gpu, stored.DType(), 0)))
		equal(t, there.String(), stored.String()+" on cuda:0")
		equal(t, must(keep(t, must(there.CopyTo(CPU(), stored.DType(), 0))).Bytes()), must(stored.Bytes()))
	}
}

func TestGPULoadsAndSavesACheckpoint(t *testing.T) {
	gpu := needGPU(t)
	model := keep(t, must(Open("testdata/model.pt")))
	loaded := must(model.Load(&LoadOptions{Device: gpu}))
	path := filepath.Join(t.TempDir(), "saved.safetensors")
	equal(t, Save(path, loaded, nil), nil)
	saved := keep(t, must(Open(path)))
	equal(t, len(loaded), len(model.Names()))
	for name, there := range loaded {
		stored := keep(t, must(model.Tensor(name)))
		equal(t, keep(t, there).String(), stored.String()+" on cuda:0")
		equal(t, there.Strides(), stored.Strides())
		equal(t, must(there.Bytes()), must(stored.Bytes()))
		equal(t, must(keep(t, must(saved.Tensor(name))).Bytes()), must(stored.Bytes()))
	}
	failsWith(t, errorOf(model.Load(&LoadOptions{Device: CUDA(99)})), ErrArgument, "there is no cuda:99")
}

func TestGPUUsesTheGivenStream(t *testing.T) {
	gpu := needGPU(t)
	if os.Getenv("STANDIN_LIBRARY") == "" {
		t.Skip("only a stand-in survives a stream that doesn't exist")
	}
	const none = Stream(8)
	square := upload(t, ArrayOf([]float32{1}, 1, 1), Float32)
	layer := keep(t, must(NewLinear(square, nil)))
	for _, err := range []error{
		Gemm(1, square, square, 0, square, &GemmOptions{Stream: none}),
		errorOf(NewLinear(square, &LinearOptions{Stream: none})),
		layer.Apply(square, square, &ApplyOptions{Stream: none}),
		errorOf(gpu.Empty(Float32, nil, none)),
		errorOf(square.CopyTo(CPU(), Float32, none)),
		Copy(square, square, none),
		errorOf(keep(t, must(Open("testdata/model.pt"))).Load(&LoadOptions{Device: gpu, Stream: none})),
		gpu.Synchronize(none),
	} {
		failsWith(t, err, ErrDevice, "INVALID_HANDLE")
	}
}

func TestGPUErrors(t *testing.T) {
	gpu := needGPU(t)
	here := ArrayOf([]float32{1}, 1, 1)
	there := upload(t, here, Float32)
	failsWith(t, Gemm(1, there, here, 0, there, nil), ErrArgument, "is on cpu", "cuda:0")
	failsWith(t, errorOf(MatMul[float32](there, there)), ErrArgument, "the output is on cpu")
	failsWith(t, errorOf(there.Convert(Float32)), ErrUnsupported, "cuda:0")
	failsWith(t, errorOf(gpu.Empty(Int8, []int{1 << 42}, 0)), ErrMemory, "out of GPU memory")
	failsWith(t, CUDA(99).WarmUp(), ErrArgument, "there is no cuda:99")
}
