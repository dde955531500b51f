package tw

import (
	"bytes"
	"embed"
	"errors"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
)

// testdata/make_testdata.py says what the files hold.
//
//go:embed testdata/*.pt
var testdata embed.FS

const (
	modelFile = "testdata/model.pt"
	oddFile   = "testdata/odd.pt"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func failsWith(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// keep closes its argument when the test ends.
func keep[T interface{ Close() error }](t *testing.T, value T) T {
	t.Cleanup(func() { value.Close() })
	return value
}

func TestEveryWayOfOpeningGivesTheSameTensors(t *testing.T) {
	data := must(os.ReadFile(modelFile))
	scratch := bytes.Repeat(data, 1)
	fromBytes := must(OpenBytes(scratch))
	for i := range scratch {
		scratch[i] = 0
	}
	for _, c := range []*Checkpoint{
		must(Open(modelFile)), must(OpenOptions{NoMmap: true}.Open(modelFile)), must(OpenOptions{Mmap: true}.Open(modelFile)),
		fromBytes, must(OpenFS(testdata, modelFile)),
	} {
		equal(t, c.Format(), "torch-zip")
		equal(t, c.Names(), []string{"model.weight", "model.tied", "model.bias", "steps", "empty", "a\x00b"})
		tied := keep(t, must(c.Tensor("model.tied")))
		c.Close()
		equal(t, tied.String(), "bfloat16[3 2]")
		equal(t, tied.Strides(), []int{1, 3})
		equal(t, must(Values[float64](tied)), []float64{0, 3, 1, 4, 2, 5})
		equal(t, must(tied.Bytes())[:4], []byte{0, 0, 0x40, 0x40})
	}
}

func TestMetadata(t *testing.T) {
	c := keep(t, must(Open(modelFile)))
	equal(t, must(c.Metadata()), map[string]any{
		"epoch": int64(3), "args.lr": 0.5, "args.name": "é", "args.amp": true, "args.resume": nil,
		"seed": new(big.Int).Lsh(big.NewInt(1), 64),
	})
}

func TestErrorsMatchTheirKind(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.pt")
	failsWith(t, errorOf(Open(missing)), os.ErrNotExist, missing)
	failsWith(t, errorOf(OpenFS(testdata, "missing.pt")), os.ErrNotExist, "missing.pt")
	failsWith(t, errorOf(Open(modelFile+"\x00")), ErrArgument)
	failsWith(t, errorOf(OpenBytes(nil)), ErrFormat, "empty")
	failsWith(t, errorOf(OpenBytes(must(os.ReadFile(modelFile))[:500])), ErrFormat, "truncated")
	failsWith(t, errorOf(OpenOptions{MaxDepth: 1}.Open(modelFile)), ErrLimit, "max_depth")

	c := must(Open(oddFile))
	failsWith(t, errorOf(c.Tensor("")), ErrNotFound, oddFile)
	meta := must(c.Tensor("meta"))
	equal(t, meta.Shape(), []int{1 << 20, 1 << 20})
	equal(t, len(c.Warnings()), 1)
	failsWith(t, errorOf(Values[float32](meta)), ErrUnsupported, oddFile, "meta")
	for i := 0; i < 2; i++ {
		c.Close()
		meta.Close()
	}
	failsWith(t, errorOf(c.Tensor("meta")), ErrClosed)
	failsWith(t, errorOf(meta.Bytes()), ErrClosed)
	failsWith(t, errorOf(meta.Reshape(-1)), ErrClosed)
	equal(t, c.Names(), []string{})
}

func TestViews(t *testing.T) {
	x := keep(t, must(NewTensor(ArrayOf([]int{0, 1, 2, 3, 4, 5}, 2, 3))))
	values := func(view *Tensor, err error) []int32 { return must(Values[int32](keep(t, must(view, err)))) }
	equal(t, values(x.Slice(1, math.MaxInt, math.MinInt, -2)), []int32{2, 0, 5, 3})
	equal(t, values(x.Index(0, -1)), []int32{3, 4, 5})
	equal(t, values(x.Permute(1, 0)), []int32{0, 3, 1, 4, 2, 5})
	equal(t, keep(t, must(x.Reshape(-1, 2))).Shape(), []int{3, 2})
	equal(t, keep(t, must(x.Convert(Float16))).DType().String(), "float16")
	failsWith(t, errorOf(x.Index(1<<32, 0)), ErrIndex)
	failsWith(t, errorOf(x.Reshape(4)), ErrShape)
	failsWith(t, errorOf(Values[float64](keep(t, must(x.Expand(1<<45, 2, 3))))), ErrMemory)
}

func TestMatMulMatchesAPlainLoop(t *testing.T) {
	const m, n, k = 13, 70, 33
	a, b, want := make([]float64, m*k), make([]float64, n*k), make([]float64, m*n)
	for i := range a {
		a[i] = float64(i%7 - 3)
	}
	for i := range b {
		b[i] = float64(i%5 - 2)
	}
	for i := range want {
		for d := 0; d < k; d++ {
			want[i] += a[i/n*k+d] * b[i%n*k+d]
		}
	}
	transposed := Array[float64]{Data: b, Shape: []int{k, n}, Strides: []int{1, k}}
	equal(t, must(MatMul[float64](ArrayOf(a, m, k), transposed)), ArrayOf(want, m, n))
	for _, kernel := range CPUKernels() {
		got := append([]float64{}, want...)
		options := &GemmOptions{Bias: ArrayOf([]float64{1}), Activation: ReLU, Kernel: kernel}
		equal(t, Gemm(3, ArrayOf(a, m, k), transposed, -1, ArrayOf(got, m, n), options), nil)
		for i := range got {
			equal(t, got[i], math.Max(2*want[i]+1, 0))
		}
	}
}

func TestBadOperands(t *testing.T) {
	six := make([]float32, 6)
	good := ArrayOf(six, 2, 3)
	failsWith(t, errorOf(MatMul[float32](good, good)), ErrShape, "(2, 3) by float32 (2, 3)")
	failsWith(t, errorOf(MatMul[float64](good, ArrayOf(six, 3, 2))), ErrDType, "float32", "float64")
	failsWith(t, errorOf(MatMul[float32](good, nil)), ErrArgument)
	failsWith(t, errorOf(MatMul[float32](good, (*Tensor)(nil))), ErrArgument)
	failsWith(t, errorOf(MatMul[float32](good, (*Array[float32])(nil))), ErrArgument)
	for _, bad := range []Array[float32]{
		ArrayOf(six, 3, 3), ArrayOf(six, 3, 1), ArrayOf(six, -3, -2), ArrayOf(six, 3, 1<<32, 1<<32),
		{six, []int{3, 2}, []int{2, 2}}, {six, []int{3, 2}, []int{-2, 1}}, {six, []int{3, 2}, []int{1}},
		{six, []int{3, 2}, []int{math.MaxInt, 3}}, {nil, []int{3, 2}, []int{0, 0}},
	} {
		failsWith(t, errorOf(MatMul[float32](good, bad)), ErrShape, "slice")
	}
}

func TestLinearFromManyGoroutines(t *testing.T) {
	c := keep(t, must(Open(modelFile)))
	weight, bias := keep(t, must(c.Tensor("model.weight"))), keep(t, must(c.Tensor("model.bias")))
	layer := must(NewLinear(weight, &LinearOptions{Bias: bias, Activation: ReLU}))
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			equal(t, must(layer.Forward([]float32{1, 1, 1, 0, 0, -1})), []float32{3.5, 11, 0, 0})
		}()
	}
	group.Wait()
	failsWith(t, errorOf(layer.Forward(make([]float32, 4))), ErrShape)
	layer.Close()
	layer.Close()
	failsWith(t, errorOf(layer.Forward(nil)), ErrClosed)
}

func TestThreads(t *testing.T) {
	defer SetNumThreads(0)
	equal(t, SetNumThreads(3), nil)
	equal(t, NumThreads(), 3)
	failsWith(t, SetNumThreads(1<<32), ErrArgument)
}

func TestASliceInsideAStructWithPointers(t *testing.T) {
	model := &struct {
		scratch [2]float32
		next    *int
	}{[2]float32{3, 4}, new(int)}
	x := ArrayOf(model.scratch[:], 2)
	equal(t, must(MatMul[float32](x, x)).Data, []float32{25})
}
