package main

import (
	"errors"
	"math"

	"libtw.invalid/tw"
)

// A Model is a BERT encoder with mean pooling. It is for one goroutine at a time.
type Model struct {
	config                       *Config
	words, positions, tokenTypes []float32
	norm                         layerNorm
	layers                       []layer
	memory                       memory
}

type layer struct {
	qkv, attentionOut, up, down *tw.Linear
	attentionNorm, outputNorm   layerNorm
}

// memory has room for the activations of the longest input. All layers and sentences share it.
type memory struct {
	x, qkv, scores, context, update, wide []float32
	embedding                             []float32
}

func newMemory(c *Config) memory {
	n := c.MaxTokens()
	return memory{
		x:         make([]float32, n*c.Hidden),
		qkv:       make([]float32, n*3*c.Hidden),
		scores:    make([]float32, c.Heads*n*n),
		context:   make([]float32, n*c.Hidden),
		update:    make([]float32, n*c.Hidden),
		wide:      make([]float32, n*c.Intermediate),
		embedding: make([]float32, c.Hidden),
	}
}

// views gives the memory its shapes for a sentence of n tokens. The arrays are pointers so that
// passing one as a tw.Operand doesn't copy it to the heap.
type views struct {
	x, context, update *tw.Array[float32] // (n, hidden)
	qkv                *tw.Array[float32] // (n, 3 * hidden)
	wide               *tw.Array[float32] // (n, intermediate)
	scores             *tw.Array[float32] // (heads, n, n)

	// Parts of qkv and of context, by head. Strides do the work of torch's view and transpose.
	queries, values, headContexts *tw.Array[float32] // (heads, n, hidden / heads)
	keysT                         *tw.Array[float32] // (heads, hidden / heads, n)
}

func (m *Model) views(n int) views {
	mem, hidden, heads := &m.memory, m.config.Hidden, m.config.Heads
	size := hidden / heads
	matrix := func(data []float32, columns int) *tw.Array[float32] {
		return &tw.Array[float32]{Data: data[:n*columns], Shape: []int{n, columns}}
	}
	byHead := func(data []float32, rowStride int) *tw.Array[float32] {
		return &tw.Array[float32]{Data: data, Shape: []int{heads, n, size}, Strides: []int{size, rowStride, 1}}
	}
	keysT := &tw.Array[float32]{
		Data:    mem.qkv[hidden:],
		Shape:   []int{heads, size, n},
		Strides: []int{size, 1, 3 * hidden},
	}
	return views{
		x:            matrix(mem.x, hidden),
		context:      matrix(mem.context, hidden),
		update:       matrix(mem.update, hidden),
		qkv:          matrix(mem.qkv, 3*hidden),
		wide:         matrix(mem.wide, m.config.Intermediate),
		scores:       &tw.Array[float32]{Data: mem.scores[:heads*n*n], Shape: []int{heads, n, n}},
		queries:      byHead(mem.qkv, 3*hidden),
		keysT:        keysT,
		values:       byHead(mem.qkv[2*hidden:], 3*hidden),
		headContexts: byHead(mem.context, hidden),
	}
}

// Embed returns the unit vector for the ids from a Tokenizer of the same Config. The vector is valid
// until the next call. One sentence needs no padding, and so no attention mask.
func (m *Model) Embed(ids []int) ([]float32, error) {
	v, hidden := m.views(len(ids)), m.config.Hidden
	for i, id := range ids {
		row := v.x.Data[i*hidden:][:hidden]
		copy(row, m.words[id*hidden:])
		add(row, m.tokenTypes) // every token is of type 0
	}
	m.norm.addAndApply(v.x.Data, m.positions)

	for i := range m.layers {
		if err := m.layers[i].attend(&v); err != nil {
			return nil, err
		}
		if err := m.layers[i].feedForward(&v); err != nil {
			return nil, err
		}
	}

	// The sum of the rows has the direction of their mean.
	embedding := m.memory.embedding
	copy(embedding, v.x.Data)
	for i := 1; i < len(ids); i++ {
		add(embedding, v.x.Data[i*hidden:])
	}
	if !scaleToUnit(embedding) {
		return nil, errors.New("the weights give an embedding that is not finite")
	}
	return embedding, nil
}

// attend computes x = norm(x + attentionOut(softmax(q @ k.T / sqrt(size)) @ v)), all heads at once.
func (l *layer) attend(v *views) error {
	n, size := v.queries.Shape[1], v.queries.Shape[2]
	if err := l.qkv.Apply(v.x, v.qkv, nil); err != nil {
		return err
	}
	// With log2(e) in the scale, the softmax can raise 2 instead of e.
	scale := math.Log2E / math.Sqrt(float64(size))
	if err := tw.Gemm(scale, v.queries, v.keysT, 0, v.scores, nil); err != nil {
		return err
	}
	softmaxBase2(v.scores.Data, n)
	if err := tw.Gemm(1, v.scores, v.values, 0, v.headContexts, nil); err != nil {
		return err
	}
	if err := l.attentionOut.Apply(v.context, v.update, nil); err != nil {
		return err
	}
	l.attentionNorm.addAndApply(v.x.Data, v.update.Data)
	return nil
}

// feedForward computes x = norm(x + down(up(x))). The activation is fused into up.
func (l *layer) feedForward(v *views) error {
	if err := l.up.Apply(v.x, v.wide, nil); err != nil {
		return err
	}
	if err := l.down.Apply(v.wide, v.update, nil); err != nil {
		return err
	}
	l.outputNorm.addAndApply(v.x.Data, v.update.Data)
	return nil
}

// Close frees the packed weights.
func (m *Model) Close() {
	for _, l := range m.layers {
		l.qkv.Close()
		l.attentionOut.Close()
		l.up.Close()
		l.down.Close()
	}
}
