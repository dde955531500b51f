package tw

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAFileThatIsRewrittenIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.pt")
	equal(t, os.WriteFile(path, must(os.ReadFile(modelFile)), 0o600), nil)
	checkpoint := must(Open(path))
	defer checkpoint.Close()
	weight := must(checkpoint.Tensor("model.weight"))
	defer weight.Close()

	equal(t, os.WriteFile(path, nil, 0o600), nil)
	_, err := Values[float32](weight)
	equal(t, errors.Is(err, syscall.ESTALE), true)
	equal(t, errors.Is(NewParamsProvider[float32]().LoadCheckpoint(checkpoint), syscall.ESTALE), true)
}

func TestProviderFailsOnValuesThatHaveNoName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	equal(t, Save(path, map[string]Operand{"w": ArrayOf([]float32{1, 2}, 2)}, nil), nil)
	once := must(os.ReadFile(path))
	twice := append(append([]byte{}, once...), once...)

	p := NewParamsProvider[float32]()
	equal(t, errors.Is(p.LoadBytes(twice), ErrUnsupported), true)
	equal(t, namesOf(p), []string(nil))

	var skipped []string
	p.WithSkipping(func(name string, _ error) { skipped = append(skipped, name) })
	equal(t, p.LoadBytes(twice), nil)
	equal(t, skipped, []string{""})
	equal(t, p.Get("w"), []float32{1, 2})
	equal(t, strings.Contains(p.Warnings()[0], "bytes"), true)
}
