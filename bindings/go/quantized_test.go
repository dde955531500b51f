package tw

import (
	"os"
	"path/filepath"
	"testing"
)

// savedCodes saves a weight of two rows as compressed-tensors does in int8, but without its config.
func savedCodes(t *testing.T) (folder string) {
	folder = t.TempDir()
	parts := Dict{{"up.weight", ArrayOf([]int8{1, -2, 3, 4, 5, 6, -7, 8}, 2, 4)}, {"up.weight_scale", ArrayOf([]float32{0.5, 2}, 2, 1)}}
	equal(t, Save(filepath.Join(folder, "model.safetensors"), parts, nil), nil)
	return folder
}

func TestAQuantizedWeightIsOneTensor(t *testing.T) {
	folder := savedCodes(t)
	config := `{"quantization_config": {"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups":
		{"all": {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "int", "symmetric": true, "strategy": "channel"}}}}}`
	equal(t, os.WriteFile(filepath.Join(folder, "config.json"), []byte(config), 0o600), nil)
	c := keep(t, must(Open(folder)))
	equal(t, c.Names(), []string{"up.weight"})
	scheme := c.Quantized()["up.weight"]
	equal(t, []any{scheme.Bytes, scheme.Bits}, []any{int64(16), 16.0})

	p := NewParamsProvider[float32]()
	equal(t, p.Load(folder), nil)
	equal(t, p.Get("up.weight"), []float32{0.5, -1, 1.5, 2, 10, 12, -14, 16})

	loaded := keep(t, must(c.Load(nil))["up.weight"])
	equal(t, must(Values[float32](loaded)), p.Get("up.weight"))

	layer := keep(t, must(NewLinear(keep(t, must(c.Tensor("up.weight"))), nil)))
	equal(t, must(layer.Forward([]float32{0, 127, 0, 0})), []float32{-127, 12 * 127})

	raw := keep(t, must(OpenOptions{Raw: true}.Open(folder)))
	equal(t, raw.Names(), []string{"up.weight", "up.weight_scale"})
	equal(t, len(raw.Quantized()), 0)
}

func TestCodesWithoutTheirConfigAreRefused(t *testing.T) {
	folder := savedCodes(t)
	equal(t, len(keep(t, must(Open(folder))).Warnings()), 1)
	failsWith(t, NewParamsProvider[float32]().Load(folder), ErrUnsupported, "up.weight", "quantization_config is missing")
}
