package tw

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func savedRun(t *testing.T) (folder string, c *Checkpoint) {
	folder = t.TempDir()
	model := Dict{{"a", ArrayOf([]float32{1, 2}, 2)}, {"b", ArrayOf([]float32{3, 1e5}, 2)}, {"c", ArrayOf([]float32{5}, 1)}}
	equal(t, Save(filepath.Join(folder, "run.pt"), Dict{{"model", model}, {"epoch", 7}}, nil), nil)
	return folder, keep(t, must(Open(filepath.Join(folder, "run.pt"))))
}

func TestConvertSelectsRenamesAndShards(t *testing.T) {
	folder, c := savedRun(t)
	path := filepath.Join(folder, "model.safetensors")
	report := must(c.Convert(path, &ConvertOptions{
		Exclude:       []string{"*.b"},
		StripPrefixes: []string{"model."},
		Rename:        strings.ToUpper,
		FloatDType:    Float16,
		MaxShardBytes: 4,
	}))
	equal(t, *report, Report{Path: path + ".index.json", Tensors: 2, Bytes: 6, Shards: 2, Notes: []string{
		"left out 1 tensor, by pattern: model.b",
		"renamed 2 tensors: model.a -> A, model.c -> C",
		"converted 2 tensors from float32 to float16",
		"kept 1 scalar as text in the metadata: epoch",
	}})
	p := NewParamsProvider[float32]()
	equal(t, p.Load(folder), nil)
	equal(t, namesOf(p), []string{"A", "C"})
	equal(t, p.Get("A"), []float32{1, 2})
}

func TestConvertRefusesToLoseData(t *testing.T) {
	folder, c := savedRun(t)
	path := filepath.Join(folder, "run.pt")
	before := must(os.ReadFile(path))
	_, err := c.Convert(path, &ConvertOptions{Include: []string{"model.a"}})
	failsWith(t, err, ErrArgument, "this is the input")
	_, err = c.Convert(path, &ConvertOptions{FloatDType: Float16})
	failsWith(t, err, ErrDType, "model.b")
	equal(t, must(os.ReadFile(path)), before)
	equal(t, must(c.Convert(path, nil)).Notes, []string(nil))
}

func TestConvertPassesOnAPanic(t *testing.T) {
	folder, c := savedRun(t)
	defer func() { equal(t, recover(), any("no name")) }()
	c.Convert(filepath.Join(folder, "a.pt"), &ConvertOptions{Rename: func(string) string { panic("no name") }})
}

func TestSaveInShards(t *testing.T) {
	folder := t.TempDir()
	value := Dict{{"a", ArrayOf([]float32{1, 2}, 2)}, {"b", ArrayOf([]float32{3}, 1)}}
	equal(t, Save(filepath.Join(folder, "pytorch_model.bin"), value, &SaveOptions{MaxShardBytes: 8}), nil)
	equal(t, keep(t, must(Open(filepath.Join(folder, "pytorch_model-00002-of-00002.bin")))).Names(), []string{"b"})
	equal(t, keep(t, must(Open(folder))).Names(), []string{"a", "b"})
}
