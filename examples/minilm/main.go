// Embeds sentences with all-MiniLM-L6-v2, and shows how to port a model. See README.md.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
)

const usage = `usage: minilm [-weights FILE] [-tokens] FOLDER [SENTENCE ...]

Prints the embedding of each sentence, or else of each line of input, as a JSON array.
FOLDER holds config.json, vocab.txt and the weights.

`

func main() {
	log.SetFlags(0)
	log.SetPrefix("minilm: ")
	weights := flag.String("weights", "", "read the weights from this `file`, and not from FOLDER")
	tokens := flag.Bool("tokens", false, "print token ids instead")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() == 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Arg(0), *weights, *tokens, flag.Args()[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(folder, weights string, tokensOnly bool, sentences []string) error {
	config, err := LoadConfig(folder)
	if err != nil {
		return err
	}
	tokenizer, err := LoadTokenizer(filepath.Join(folder, "vocab.txt"), config)
	if err != nil {
		return err
	}
	output := json.NewEncoder(os.Stdout)
	if tokensOnly {
		return forEach(sentences, func(text string) error {
			return output.Encode(tokenizer.Encode(text))
		})
	}

	if weights == "" {
		if weights, err = FindWeights(folder); err != nil {
			return err
		}
	}
	model, err := LoadModel(weights, config)
	if err != nil {
		return err
	}
	defer model.Close()
	return forEach(sentences, func(text string) error {
		embedding, err := model.Embed(tokenizer.Encode(text))
		if err != nil {
			return fmt.Errorf("%s: %w", weights, err)
		}
		return output.Encode(embedding)
	})
}

// forEach calls fn on each sentence or, if there are none, on each line of input as it arrives.
func forEach(sentences []string, fn func(text string) error) error {
	for _, text := range sentences {
		if err := fn(text); err != nil {
			return err
		}
	}
	if len(sentences) > 0 {
		return nil
	}
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, math.MaxInt)
	for lines.Scan() {
		if err := fn(lines.Text()); err != nil {
			return err
		}
	}
	return lines.Err()
}
