package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A splitter returns the size in bytes of the first word of a text, which is not empty. No token
// crosses the boundary between two words.
type splitter func(text string) int

// A preTokenizer is the part of a tokenizer.json that says how to split text into words.
type preTokenizer struct {
	Type, Behavior   string
	Pretokenizers    []preTokenizer
	Pattern          struct{ Regex string }
	Invert           bool
	IndividualDigits bool  `json:"individual_digits"`
	AddPrefixSpace   bool  `json:"add_prefix_space"`
	UseRegex         *bool `json:"use_regex"` // true if absent
}

const (
	spaces        = `|\s+(?!\S)|\s+`
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+` + spaces
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+` + spaces
)

// splitters returns the steps, of which each splits the words of the one before.
func (p preTokenizer) splitters() (split []splitter, err error) {
	steps := []preTokenizer{p}
	if p.Type == "Sequence" {
		steps = p.Pretokenizers
	}
	for i, step := range steps {
		switch {
		case step.Type == "Digits" && step.IndividualDigits:
			split = append(split, splitDigits)
		case step.Type == "Split" && step.Behavior == "Isolated" && !step.Invert && step.Pattern.Regex == llama3Pattern:
			split = append(split, splitBy(llama3Pattern))
		case step.Type == "ByteLevel" && !step.AddPrefixSpace && i == len(steps)-1:
			if step.UseRegex == nil || *step.UseRegex {
				split = append(split, splitBy(gpt2Pattern))
			}
			return split, nil
		default:
			return nil, fmt.Errorf("the pre-tokenizer %q is not implemented with these options", step.Type)
		}
	}
	return nil, errors.New("only byte-level BPE is implemented")
}

// splitDigits makes each digit a word.
func splitDigits(text string) int {
	switch digit := strings.IndexFunc(text, unicode.IsNumber); digit {
	case -1:
		return len(text)
	case 0:
		_, size := utf8.DecodeRuneInString(text)
		return size
	default:
		return digit
	}
}

// splitBy adapts one of the patterns above to Go's regexp, in which \s is only ASCII, and which
// can't look ahead.
func splitBy(pattern string) splitter {
	const space = `\t-\r\x{85}\p{Z}`
	pattern = strings.TrimSuffix(pattern, spaces) + `|(\s+)`
	pattern = strings.NewReplacer(`[^\s`, `[^`+space, `\s`, `[`+space+`]`).Replace(pattern)
	word := regexp.MustCompile(`^(?:` + pattern + `)`)
	return func(text string) int {
		match := word.FindStringSubmatchIndex(text)
		end := match[1]
		// A run of several spaces leaves its last one to the word that follows.
		if _, last := utf8.DecodeLastRuneInString(text[:end]); match[2] >= 0 && last < end && end < len(text) {
			end -= last
		}
		return end
	}
}
