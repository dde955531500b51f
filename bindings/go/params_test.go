package tw

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
)

func namesOf[T Float](p *ParamsProvider[T]) []string {
	var names []string
	p.Iterate(func(name string, _ []T) error {
		names = append(names, name)
		return nil
	})
	return names
}

func TestProviderWithNoHooks(t *testing.T) {
	type weight float32
	var p ParamsProvider[weight]
	equal(t, p.Get("steps"), []weight(nil))
	equal(t, p.Pop("steps"), []weight(nil))
	equal(t, p.LoadFS(testdata, modelFile), nil)
	equal(t, p.Get("model.tied"), []weight{0, 3, 1, 4, 2, 5})
	equal(t, p.Shape("model.tied"), []int{3, 2})
	equal(t, p.Shape("steps"), []int{})
	equal(t, p.Shape("missing"), []int(nil))
	equal(t, p.Get("empty"), []weight{})

	p.Get("model.weight")[0] = 9
	equal(t, p.Get("model.weight")[0], weight(9))
	equal(t, p.Get("model.tied")[0], weight(0))
}

func TestProviderHooksAndOrder(t *testing.T) {
	runs := 0
	p := NewParamsProvider[float64]().
		WithNameMapping(func(name string) string { return strings.TrimPrefix(name, "model.") }).
		WithPreProcessing(func(p *ParamsProvider[float64]) error {
			runs++
			p.Delete("empty")
			return nil
		})
	mine := []float64{1}
	p.Set("bias", mine)
	p.Set("model.mine", mine)
	equal(t, p.LoadBytes(must(os.ReadFile(modelFile))), nil)
	equal(t, runs, 1)
	equal(t, namesOf(p), []string{"bias", "model.mine", "weight", "tied", "steps", "a\x00b"})
	equal(t, p.Get("bias"), []float64{0.5, -1})
	equal(t, &p.Pop("model.mine")[0] == &mine[0], true)
}

func TestAFailedLoadChangesNothing(t *testing.T) {
	p := NewParamsProvider[float32]()
	p.Set("kept", []float32{1})
	failsWith(t, p.Load("missing.pt"), os.ErrNotExist)
	failsWith(t, p.Load(oddFile), ErrDType, oddFile, "'complex'")
	p.WithNameMapping(func(string) string { return "same" })
	failsWith(t, p.Load(modelFile), ErrArgument, "model.weight", "model.tied", "same")
	equal(t, namesOf(p), []string{"kept"})
}

func TestCallbacksMayFailOrChangeTheProvider(t *testing.T) {
	mine := errors.New("mine")
	p := NewParamsProvider[float32]().WithPreProcessing(func(*ParamsProvider[float32]) error { return mine })
	failsWith(t, p.Load(modelFile), mine)

	var seen []string
	err := p.Iterate(func(name string, data []float32) error {
		seen = append(seen, name)
		p.Delete("model.tied")
		p.Set(name+".copy", data)
		if name == "steps" {
			return mine
		}
		return nil
	})
	failsWith(t, err, mine)
	equal(t, seen, []string{"model.weight", "model.bias", "steps"})
	failsWith(t, p.Iterate(nil), ErrArgument)
}

func TestSkipping(t *testing.T) {
	var skipped []string
	p := NewParamsProvider[float32]().WithSkipping(func(name string, _ error) { skipped = append(skipped, name) })
	equal(t, p.Load(oddFile), nil)
	equal(t, namesOf(p), []string{"plain"})
	equal(t, skipped, []string{"complex", "meta"})
}

func TestShapesSurviveSet(t *testing.T) {
	p := NewParamsProvider[float32]()
	equal(t, p.SetShaped("w", make([]float32, 6), 2, 3), nil)
	p.Set("w", make([]float32, 6))
	equal(t, p.Shape("w"), []int{2, 3})
	p.Set("w", make([]float32, 4))
	equal(t, p.Shape("w"), []int{4})
	failsWith(t, p.SetShaped("w", nil, 1), ErrShape)
}

func TestSkippedTensorsKeepTheKindOfTheirError(t *testing.T) {
	reasons := map[string]error{}
	p := NewParamsProvider[float32]().WithSkipping(func(name string, reason error) { reasons[name] = reason })
	equal(t, p.Load(oddFile), nil)
	failsWith(t, reasons["complex"], ErrDType, oddFile, "'complex'")
	failsWith(t, reasons["meta"], ErrUnsupported, oddFile, "'meta'")
}

func TestSlicesOutliveTheProviderAndTheFile(t *testing.T) {
	p := NewParamsProvider[float32]()
	equal(t, p.Load(modelFile), nil)
	replaced, kept := p.Get("model.weight"), p.Get("model.tied")
	equal(t, p.Load(modelFile), nil)
	p = nil
	runtime.GC()
	runtime.GC() // finalizers run between collections
	equal(t, replaced, []float32{0, 1, 2, 3, 4, 5})
	equal(t, kept, []float32{0, 3, 1, 4, 2, 5})
}

func TestAHookMayCloseTheCheckpoint(t *testing.T) {
	c := must(Open(modelFile))
	p := NewParamsProvider[float32]().WithNameMapping(func(name string) string {
		c.Close()
		return name
	})
	equal(t, p.LoadCheckpoint(c), nil)
	equal(t, p.Get("model.bias"), []float32{0.5, -1})
	failsWith(t, p.LoadCheckpoint(c), ErrClosed)
	failsWith(t, p.LoadCheckpoint(nil), ErrClosed)
}

func TestAPanicInAHookReachesTheCallerAndChangesNothing(t *testing.T) {
	for _, p := range []*ParamsProvider[float32]{
		NewParamsProvider[float32]().WithSkipping(func(string, error) { panic("mine") }),
		NewParamsProvider[float32]().WithNameMapping(func(string) string { panic("mine") }),
	} {
		func() {
			defer func() { equal(t, recover(), any("mine")) }()
			p.Load(oddFile)
		}()
		equal(t, namesOf(p), []string(nil))
	}
}
