package main

import (
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A Tokenizer is a byte-level BPE, as Hugging Face's tokenizers describes it in a tokenizer.json.
type Tokenizer struct {
	ids      map[string]int64 // by the token's bytes
	texts    map[int64]string // without the special tokens
	merges   map[[2]int64]merge
	added    map[string]int64
	anyAdded *regexp.Regexp // nil if there are no added tokens
	split    []splitter
	// Whether a word that is in the vocabulary is one token, even if no merges lead to it.
	wholeWords bool
}

type merge struct {
	rank   int
	result int64
}

type tokenizerFile struct {
	AddedTokens []struct {
		ID                      int64
		Content                 string
		Special, Lstrip, Rstrip bool
		SingleWord              bool `json:"single_word"`
	} `json:"added_tokens"`
	Normalizer, Decoder *struct{ Type string }
	PreTokenizer        preTokenizer `json:"pre_tokenizer"`
	Model               struct {
		Type         string
		Vocab        json.RawMessage // its form depends on the type
		Merges       []mergedPair
		Dropout      float64
		Unknown      string `json:"unk_token"`
		Prefix       string `json:"continuing_subword_prefix"`
		Suffix       string `json:"end_of_word_suffix"`
		ByteFallback bool   `json:"byte_fallback"`
		IgnoreMerges bool   `json:"ignore_merges"`
	}
}

// A mergedPair is ["a", "b"] in a file, or "a b" in an older one.
type mergedPair [2]string

func (p *mergedPair) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[2]string)(p))
	}
	var both string
	err := json.Unmarshal(data, &both)
	p[0], p[1], _ = strings.Cut(both, " ")
	return err
}

// LoadTokenizer refuses a file that asks for anything that isn't implemented here.
func LoadTokenizer(path string) (*Tokenizer, error) {
	var file tokenizerFile
	if err := readJSON(path, &file); err != nil {
		return nil, err
	}
	tokenizer, err := newTokenizer(&file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tokenizer, nil
}

func newTokenizer(file *tokenizerFile) (*Tokenizer, error) {
	model := &file.Model
	switch {
	case model.Type != "BPE" || file.Decoder == nil || file.Decoder.Type != "ByteLevel":
		return nil, errors.New("only byte-level BPE is implemented")
	case file.Normalizer != nil:
		return nil, fmt.Errorf("the normalizer %q is not implemented", file.Normalizer.Type)
	case model.Dropout != 0 || model.Prefix != "" || model.Suffix != "" || model.ByteFallback:
		return nil, errors.New("dropout, affixes and byte_fallback are not implemented")
	}
	split, err := file.PreTokenizer.splitters()
	if err != nil {
		return nil, err
	}
	var vocabulary map[string]int64
	if err := json.Unmarshal(model.Vocab, &vocabulary); err != nil {
		return nil, fmt.Errorf("the vocabulary: %w", err)
	}

	t := &Tokenizer{
		ids: map[string]int64{}, texts: map[int64]string{}, merges: map[[2]int64]merge{}, added: map[string]int64{},
		split: split, wholeWords: model.IgnoreMerges,
	}
	for token, id := range vocabulary {
		text, isByteLevel := bytesOf(token)
		if t.texts[id] = text; isByteLevel {
			t.ids[text] = id
		}
	}
	for b := 0; b < 256 && model.Unknown != ""; b++ {
		if _, ok := t.ids[string([]byte{byte(b)})]; !ok {
			return nil, errors.New("an unk_token for bytes that the vocabulary lacks is not implemented")
		}
	}
	for rank, pair := range model.Merges {
		left, hasLeft := vocabulary[pair[0]]
		right, hasRight := vocabulary[pair[1]]
		result, hasResult := vocabulary[pair[0]+pair[1]]
		if !hasLeft || !hasRight || !hasResult {
			return nil, fmt.Errorf("the merge %q is not in the vocabulary", pair)
		}
		t.merges[[2]int64{left, right}] = merge{rank, result}
	}

	var patterns []string
	for _, token := range file.AddedTokens {
		if token.Lstrip || token.Rstrip || token.SingleWord || token.Content == "" {
			return nil, fmt.Errorf("the options of the added token %q are not implemented", token.Content)
		}
		patterns = append(patterns, regexp.QuoteMeta(token.Content))
		t.added[token.Content] = token.ID
		if t.texts[token.ID], _ = bytesOf(token.Content); token.Special {
			delete(t.texts, token.ID)
		}
	}
	if patterns != nil {
		if t.anyAdded, err = regexp.Compile(strings.Join(patterns, "|")); err != nil {
			return nil, err
		}
		t.anyAdded.Longest()
	}
	return t, nil
}

// A vocabulary spells a visible Latin-1 byte as itself, and the other bytes as U+0100 onwards.
var byteOfRune = func() map[rune]byte {
	table, next := map[rune]byte{}, rune(0x100)
	for b := rune(0); b < 256; b++ {
		if b <= ' ' || (b >= 0x7f && b <= 0xa0) || b == 0xad {
			table[next] = byte(b)
			next++
		} else {
			table[b] = byte(b)
		}
	}
	return table
}()

// bytesOf undoes that spelling. It returns the token itself, and false, if it isn't spelled so.
func bytesOf(token string) (string, bool) {
	var bytes []byte
	for _, r := range token {
		b, ok := byteOfRune[r]
		if !ok {
			return token, false
		}
		bytes = append(bytes, b)
	}
	return string(bytes), true
}

// Text returns a token's bytes, which may be part of a character. A special token has none.
func (t *Tokenizer) Text(id int64) string { return t.texts[id] }

// Encode returns the tokens of text, which must be UTF-8. It adds none at the start or the end.
func (t *Tokenizer) Encode(text string) []int64 {
	ids, done := []int64{}, 0
	if t.anyAdded != nil {
		for _, match := range t.anyAdded.FindAllStringIndex(text, -1) {
			ids = append(t.appendText(ids, text[done:match[0]], t.split), t.added[text[match[0]:match[1]]])
			done = match[1]
		}
	}
	return t.appendText(ids, text[done:], t.split)
}

func (t *Tokenizer) appendText(ids []int64, text string, split []splitter) []int64 {
	if len(split) == 0 {
		return t.appendWord(ids, text)
	}
	for text != "" {
		size := split[0](text)
		ids, text = t.appendText(ids, text[:size], split[1:]), text[size:]
	}
	return ids
}

// appendWord starts from the word's bytes, and merges the pair of the lowest rank until none is left.
func (t *Tokenizer) appendWord(ids []int64, word string) []int64 {
	if id, ok := t.ids[word]; ok && t.wholeWords {
		return append(ids, id)
	}
	const absorbed = -1
	type symbol struct {
		id             int64
		previous, next int
	}
	var symbols []symbol
	for i := 0; i < len(word); i++ {
		// As in tokenizers, a byte that the vocabulary lacks is dropped.
		if id, ok := t.ids[word[i:i+1]]; ok {
			symbols = append(symbols, symbol{id, len(symbols) - 1, len(symbols) + 1})
		}
	}
	mergeAt := func(i int) (merge, bool) {
		if i < 0 || symbols[i].next == len(symbols) {
			return merge{}, false
		}
		found, ok := t.merges[[2]int64{symbols[i].id, symbols[symbols[i].next].id}]
		return found, ok
	}
	var queue candidates
	consider := func(i int) {
		if found, ok := mergeAt(i); ok {
			heap.Push(&queue, candidate{found, i})
		}
	}
	for i := range symbols {
		consider(i)
	}
	for len(queue) > 0 {
		best := heap.Pop(&queue).(candidate)
		if current, ok := mergeAt(best.at); !ok || current.result != best.result {
			continue // an earlier merge took one of the pair
		}
		left := &symbols[best.at]
		right := &symbols[left.next]
		left.id, left.next, right.id = best.result, right.next, absorbed
		if left.next < len(symbols) {
			symbols[left.next].previous = best.at
		}
		consider(left.previous)
		consider(best.at)
	}
	for i := 0; i < len(symbols); i = symbols[i].next {
		ids = append(ids, symbols[i].id)
	}
	return ids
}

type candidate struct {
	merge
	at int
}

// candidates is a heap, ordered by rank and then by position.
type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)   { *c = append(*c, x.(candidate)) }

func (c candidates) Less(i, j int) bool {
	return c[i].rank < c[j].rank || (c[i].rank == c[j].rank && c[i].at < c[j].at)
}

func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
