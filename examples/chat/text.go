package main

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An assembler makes whole characters of bytes that arrive in pieces, since a token may end inside
// a character.
type assembler struct{ pending string }

// add returns the characters that piece completes. As in tokenizers, each run of bytes that starts
// like a character but isn't one becomes U+FFFD.
func (a *assembler) add(piece string) string {
	var text strings.Builder
	a.pending += piece
	for utf8.FullRuneInString(a.pending) {
		r, size := utf8.DecodeRuneInString(a.pending)
		for size < len(a.pending) && !utf8.FullRuneInString(a.pending[:size+1]) {
			size++
		}
		text.WriteRune(r)
		a.pending = a.pending[size:]
	}
	return text.String()
}

// rest returns U+FFFD if the bytes ended inside a character.
func (a *assembler) rest() string {
	if a.pending == "" {
		return ""
	}
	return string(utf8.RuneError)
}

// harmless escapes the characters that would control a terminal or the direction of its text.
func harmless(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&shown, `\u%04x`, r)
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}
