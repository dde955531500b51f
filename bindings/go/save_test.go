package tw

import (
	"math/big"
	"path/filepath"
	"testing"
)

func TestEachFormatReadsBack(t *testing.T) {
	tied := keep(t, must(keep(t, must(Open(modelFile))).Tensor("model.tied")))
	for _, name := range []string{"a.pt", "a.safetensors", "a.npz"} {
		path := filepath.Join(t.TempDir(), name)
		value := Dict{{"z", tied}, {"a", ArrayOf([]int32{1, 2}, 2, 1)}}
		equal(t, Save(path, value, &SaveOptions{FloatDType: Float32}), nil)
		p := NewParamsProvider[float64]()
		equal(t, p.Load(path), nil)
		equal(t, namesOf(p), []string{"z", "a"})
		equal(t, p.Get("z"), []float64{0, 3, 1, 4, 2, 5})
		equal(t, p.Shape("a"), []int{2, 1})
	}
}

func TestNestedValues(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.pt")
	huge := new(big.Int).Lsh(big.NewInt(-3), 70)
	value := map[string]any{"t": Tuple{nil, true, uint8(7)}, "l": []float32{0.5}, "d": Dict{{1, "é"}}, "n": huge}
	equal(t, Save(path, value, nil), nil)
	c := keep(t, must(Open(path)))
	equal(t, must(c.Metadata()), map[string]any{"t.0": nil, "t.1": true, "t.2": int64(7), "l.0": 0.5, "d.1": "é", "n": huge})
	equal(t, must(c.Verify()), 3)

	failsWith(t, Save(path+".npz", value, nil), ErrUnsupported, "npz can't hold")
	failsWith(t, Save(path, struct{}{}, nil), ErrUnsupported, "struct")
	value["self"] = value
	failsWith(t, Save(path, value, nil), ErrUnsupported, "itself")
}
