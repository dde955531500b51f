package main

import (
	"context"
	"errors"
	"strings"
)

// Settings is the content of chat.json.
type Settings struct {
	Template struct {
		Start        string
		AfterMessage string `json:"after_message"`
		AfterAnswer  string `json:"after_answer"`
	}
	EndTokens []int64 `json:"end_tokens"`
	Capacity  int
}

// A Conversation can go on after these errors, and after a cancellation.
var (
	ErrTooLong   = errors.New("the message is too long for the cache")
	ErrCacheFull = errors.New("the answer was cut short, because the cache is full")
)

// A Conversation keeps its history as text. An answer's own tokens need not be the ones that its text
// encodes to, and transformers gives the model the latter.
type Conversation struct {
	Settings
	Tokenizer *Tokenizer
	Decoder   *Decoder
	MaxTokens int // in one answer

	exchanges []string // each is a message and its answer, with the template's text
}

// Answer passes the answer to emit as it is generated, in whole characters. An answer that is cut
// short stays in the history, as far as it got.
func (c *Conversation) Answer(ctx context.Context, message string, emit func(text string)) error {
	exchange := message + c.Template.AfterMessage
	tokens, err := c.prompt(exchange)
	if err != nil {
		return err
	}
	var characters assembler
	say := func(text string) {
		exchange += text
		emit(text)
	}
	defer func() {
		say(characters.rest())
		c.exchanges = append(c.exchanges, exchange+c.Template.AfterAnswer)
	}()

	for count := 0; count < c.MaxTokens; count++ {
		if len(tokens) > c.Capacity {
			return ErrCacheFull
		}
		token, err := c.Decoder.Next(ctx, tokens)
		if err != nil || c.isEnd(token) {
			return err
		}
		tokens = append(tokens, token)
		say(characters.add(c.Tokenizer.Text(token)))
	}
	return nil
}

// prompt returns the tokens of the history and then of last. If that leaves an answer less than its
// limit, and less than a quarter of the cache, prompt forgets the oldest exchanges.
func (c *Conversation) prompt(last string) ([]int64, error) {
	room := least(c.MaxTokens, c.Capacity/4)
	for kept := c.exchanges; ; kept = kept[1:] {
		tokens := c.Tokenizer.Encode(c.Template.Start + strings.Join(kept, "") + last)
		switch {
		case len(tokens) == 0:
			return nil, errors.New("the prompt has no tokens")
		case len(kept) == 0 && len(tokens) > c.Capacity:
			return nil, ErrTooLong
		case len(kept) == 0 || len(tokens)+room <= c.Capacity:
			c.exchanges = kept
			return tokens, nil
		}
	}
}

func (c *Conversation) isEnd(token int64) bool {
	for _, end := range c.EndTokens {
		if token == end {
			return true
		}
	}
	return false
}
