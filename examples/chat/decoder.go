package main

import (
	"context"
	"fmt"

	"libtw.invalid/tw"
)

// A prompt runs in pieces of this many tokens, which bounds the memory for a run's values.
const tokensPerRun = 512

// A Decoder predicts tokens with a program from export_decoder.py, whose state is its cache of keys
// and values.
type Decoder struct {
	model    *tw.Model
	capacity int
	cached   []int64 // the tokens whose keys and values are in the cache
	filled   int     // how many positions of the cache have ever been written
	logits   []float32
}

// OpenDecoder loads a program whose cache has room for capacity tokens.
func OpenDecoder(path string, capacity int, options *tw.ModelOptions) (*Decoder, error) {
	model, err := tw.OpenModel(path, options)
	if err != nil {
		return nil, err
	}
	outputs := model.Outputs()
	if len(model.Inputs()) != 2 || len(outputs) != 1 || len(outputs[0].Shape) != 3 || outputs[0].Shape[2].Name != "" {
		model.Close()
		return nil, fmt.Errorf("%s doesn't map tokens and positions to logits; write it with export_chat.py", path)
	}
	return &Decoder{model: model, capacity: capacity, logits: make([]float32, outputs[0].Shape[2].Max)}, nil
}

// Next returns the likeliest token to follow tokens, of which there are from 1 to the capacity.
//
// It computes only what follows the start that tokens share with those in the cache. The cache needs
// no clearing, since a token attends to no later position.
func (d *Decoder) Next(ctx context.Context, tokens []int64) (int64, error) {
	shared := 0
	for shared < len(d.cached) && shared < len(tokens)-1 && d.cached[shared] == tokens[shared] {
		shared++
	}
	for d.cached = d.cached[:shared]; len(d.cached) < len(tokens); {
		piece := tokens[len(d.cached):]
		piece = piece[:least(len(piece), least(tokensPerRun, d.capacity-1))]
		positions := make([]int64, len(piece))
		for i := range positions {
			positions[i] = int64(len(d.cached) + i)
		}
		inputs := []tw.Operand{tw.ArrayOf(piece, 1, len(piece)), tw.ArrayOf(positions, len(piece))}
		if err := d.model.RunInto(ctx, inputs, []tw.Operand{tw.ArrayOf(d.logits, 1, 1, len(d.logits))}); err != nil {
			// libtw takes back what a failed run appended, but can't restore what it overwrote.
			if len(d.cached) < d.filled && d.model.Reset() == nil {
				d.cached, d.filled = nil, 0
			}
			return 0, err
		}
		if d.cached = append(d.cached, piece...); len(d.cached) > d.filled {
			d.filled = len(d.cached)
		}
	}

	best := 0
	for token, logit := range d.logits {
		if logit > d.logits[best] {
			best = token
		}
	}
	return int64(best), nil
}

// Close frees the model.
func (d *Decoder) Close() error { return d.model.Close() }

func least(a, b int) int {
	if a < b {
		return a
	}
	return b
}
