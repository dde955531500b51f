// Chats with a language model in a terminal. See README.md.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"libtw.invalid/tw"
)

const usage = `usage: chat [OPTIONS] FOLDER

Answers each line of input. Ctrl-C cancels an answer, and Ctrl-D ends the chat.
FOLDER holds model.pt2, tokenizer.json and chat.json, which export_chat.py writes.

`

var (
	weights    = flag.String("weights", "", "take the weights from this `checkpoint`, such as a GGUF file")
	quantize   = flag.String("quantize", "", "quantize the weights to this `type`: int8 or int4")
	maxTokens  = flag.Int("max-tokens", 1024, "end an answer after this many tokens")
	tokensOnly = flag.Bool("tokens", false, "print the token ids of each line, which is a JSON string")
)

var quantizations = map[string]tw.DType{"": 0, "int8": tw.Int8, "int4": tw.Int4}

func main() {
	log.SetFlags(0)
	log.SetPrefix("chat: ")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if _, ok := quantizations[*quantize]; !ok || flag.NArg() != 1 || *maxTokens < 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(folder string) error {
	tokenizer, err := LoadTokenizer(filepath.Join(folder, "tokenizer.json"))
	if err != nil {
		return err
	}
	if *tokensOnly {
		return forEachLine(func(line string) error { return printTokens(tokenizer, line) })
	}
	conversation := Conversation{Tokenizer: tokenizer, MaxTokens: *maxTokens}
	settings := filepath.Join(folder, "chat.json")
	if err := readJSON(settings, &conversation.Settings); err != nil {
		return err
	}
	if conversation.Capacity < 2 {
		return fmt.Errorf("%s: the capacity is missing or too small", settings)
	}
	if conversation.Decoder, err = openDecoder(folder, conversation.Capacity); err != nil {
		return err
	}
	defer conversation.Decoder.Close()
	return forEachLine(func(line string) error { return answer(&conversation, line) })
}

func openDecoder(folder string, capacity int) (decoder *Decoder, err error) {
	options := tw.ModelOptions{Quantize: quantizations[*quantize]}
	if *weights != "" {
		if options.Weights, err = tw.Open(*weights); err != nil {
			return nil, err
		}
		defer options.Weights.Close()
	}
	return OpenDecoder(filepath.Join(folder, "model.pt2"), capacity, &options)
}

// answer catches Ctrl-C only while it runs, so Ctrl-C at the prompt ends the program.
func answer(conversation *Conversation, message string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err := conversation.Answer(ctx, message, func(text string) { fmt.Print(harmless(text)) })
	fmt.Println()
	switch {
	case errors.Is(err, context.Canceled):
		log.Print("canceled")
	case errors.Is(err, ErrTooLong), errors.Is(err, ErrCacheFull):
		log.Print(err)
	default:
		return err
	}
	return nil
}

func printTokens(tokenizer *Tokenizer, line string) error {
	var text string
	if err := json.Unmarshal([]byte(line), &text); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(tokenizer.Encode(text))
}

// forEachLine calls fn on each line of input that isn't blank. In a terminal, it shows a prompt.
func forEachLine(fn func(line string) error) error {
	info, err := os.Stdin.Stat()
	isTerminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, math.MaxInt)
	for {
		if isTerminal {
			fmt.Fprint(os.Stderr, "> ")
		}
		if !lines.Scan() {
			return lines.Err()
		}
		if line := strings.ToValidUTF8(lines.Text(), "\uFFFD"); strings.TrimSpace(line) != "" {
			if err := fn(line); err != nil {
				return err
			}
		}
	}
}

func readJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
