package main

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"libtw.invalid/tw"
)

// FindWeights returns a folder's model.safetensors, or its pytorch_model.bin, or its only .pt file.
func FindWeights(folder string) (string, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return "", err
	}
	var found []string
	for _, entry := range entries { // in order of name
		if name := entry.Name(); name == "model.safetensors" || name == "pytorch_model.bin" {
			return filepath.Join(folder, name), nil
		} else if filepath.Ext(name) == ".pt" {
			found = append(found, name)
		}
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%s: has no model.safetensors or pytorch_model.bin, and %d .pt files; name one with -weights",
			folder, len(found))
	}
	return filepath.Join(folder, found[0]), nil
}

// LoadModel reads a BERT's weights from a checkpoint in any format. Close the model when done.
func LoadModel(path string, config *Config) (*Model, error) {
	l := &loader{config: config}
	l.params = tw.NewParamsProvider[float32]().
		WithNameMapping(canonicalName).
		WithPreProcessing(l.fuseQKV)
	if err := l.params.Load(path); err != nil && l.err == nil {
		return nil, err // libtw has named the file
	}

	hidden, intermediate := config.Hidden, config.Intermediate
	m := &Model{
		config:     config,
		words:      l.take("embeddings.word_embeddings.weight", config.VocabSize, hidden),
		positions:  l.take("embeddings.position_embeddings.weight", config.Positions, hidden),
		tokenTypes: l.take("embeddings.token_type_embeddings.weight", config.TypeVocabSize, hidden),
		norm:       l.layerNorm("embeddings.LayerNorm"),
	}
	for i := 0; i < config.Layers && l.err == nil; i++ {
		prefix := layerPrefix(i)
		m.layers = append(m.layers, layer{
			qkv:           l.linear(prefix+"attention.self.qkv", 3*hidden, hidden, tw.NoActivation),
			attentionOut:  l.linear(prefix+"attention.output.dense", hidden, hidden, tw.NoActivation),
			attentionNorm: l.layerNorm(prefix + "attention.output.LayerNorm"),
			up:            l.linear(prefix+"intermediate.dense", intermediate, hidden, activations[config.Activation]),
			down:          l.linear(prefix+"output.dense", hidden, intermediate, tw.NoActivation),
			outputNorm:    l.layerNorm(prefix + "output.LayerNorm"),
		})
	}
	if l.err == nil {
		l.err = l.params.Iterate(refuseUnused)
	}
	if l.err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", path, l.err)
	}
	m.memory = newMemory(config)
	return m, nil
}

var oldNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")

// canonicalName gives the name that a tensor has in transformers' BertModel. A model with a head
// adds a prefix, and those converted from TensorFlow have other names for a LayerNorm's parameters.
func canonicalName(name string) string {
	return oldNames.Replace(strings.TrimPrefix(name, "bert."))
}

func layerPrefix(index int) string { return fmt.Sprintf("encoder.layer.%d.", index) }

// refuseUnused visits what the model didn't take. The pooler and any head are of no use here, but a
// weight of the encoder means that the file holds another model than the config describes.
func refuseUnused(name string, _ []float32) error {
	if strings.HasPrefix(name, "encoder.") {
		return fmt.Errorf("the weight %q has no place in the model that config.json describes", name)
	}
	return nil
}

// A loader takes parameters out of a provider. After its first error it does nothing.
type loader struct {
	params *tw.ParamsProvider[float32]
	config *Config
	err    error
}

// fuseQKV stacks each layer's query, key and value projections, so that one product does all three.
func (l *loader) fuseQKV(params *tw.ParamsProvider[float32]) error {
	stack := func(prefix, suffix string, shape ...int) {
		query := l.take(prefix+"query"+suffix, shape...)
		key := l.take(prefix+"key"+suffix, shape...)
		value := l.take(prefix+"value"+suffix, shape...)
		if l.err == nil {
			fused := make([]float32, 0, 3*len(query))
			fused = append(fused, query...)
			fused = append(fused, key...)
			fused = append(fused, value...)
			shape[0] *= 3
			l.err = params.SetShaped(prefix+"qkv"+suffix, fused, shape...)
		}
	}
	for i := 0; i < l.config.Layers && l.err == nil; i++ {
		prefix := layerPrefix(i) + "attention.self."
		stack(prefix, ".weight", l.config.Hidden, l.config.Hidden)
		stack(prefix, ".bias", l.config.Hidden)
	}
	return l.err
}

// take removes a parameter, which must have this shape.
func (l *loader) take(name string, shape ...int) []float32 {
	switch found := l.params.Shape(name); {
	case l.err != nil:
	case found == nil:
		l.err = fmt.Errorf("the weight %q is missing", name)
	case !reflect.DeepEqual(found, shape):
		l.err = fmt.Errorf("the weight %q has the shape %v, but config.json calls for %v", name, found, shape)
	default:
		return l.params.Pop(name)
	}
	return nil
}

func (l *loader) linear(name string, outputs, inputs int, activation tw.Activation) (linear *tw.Linear) {
	weight := tw.ArrayOf(l.take(name+".weight", outputs, inputs), outputs, inputs)
	bias := tw.ArrayOf(l.take(name+".bias", outputs), outputs)
	if l.err == nil {
		linear, l.err = tw.NewLinear(weight, &tw.LinearOptions{Bias: bias, Activation: activation})
	}
	return linear
}

func (l *loader) layerNorm(name string) layerNorm {
	return layerNorm{
		weight:  l.take(name+".weight", l.config.Hidden),
		bias:    l.take(name+".bias", l.config.Hidden),
		epsilon: l.config.Epsilon,
	}
}
