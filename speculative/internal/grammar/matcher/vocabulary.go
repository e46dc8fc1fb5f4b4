// Package matcher follows a grammar token by token, and finds the tokens that may come next.
//
// The states of a grammar's automaton are its derivatives by bytes, made as they are needed, and so a
// state holds the whole stack. A state's tokens are found by walking a trie of the vocabulary, in which
// a refused byte skips all below it. Where a state takes every string of a class, as the inside of a
// JSON string does, a ready-made slice of the vocabulary stands for most of that walk.
package matcher

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// A Tokenizer has the methods that the Tokenizer of package speculative/grammar documents.
type Tokenizer interface {
	Vocabulary() int
	TokenBytes(id int) []byte
	IsControl(id int) bool
	MarkerID(marker string) (id int, found bool)
	EncodeBare(text string) ([]int, error)
	Decode(ids []int) string
}

// A Vocabulary is an index of a tokenizer's tokens, and a cache of automata. It is safe for concurrent use.
type Vocabulary struct {
	tokenizer Tokenizer
	pieces    []string
	longest   int // bytes in a token of text
	// Each token is in one of these at most. Only those of text are in tries.
	text, special, ends bitset
	endTokens           []int32
	all                 trie
	slices              []*slice
	// spellable are the characters that tokens can spell, or nil if all are.
	spellable expr.Class
	// trims is set if decoding drops a space from the start of a text.
	trims bool
	cache cache
}

// A bitset has bit t%64 of word t/64 for token t.
type bitset []uint64

func (s bitset) add(token int32)    { s[token>>6] |= 1 << (token & 63) }
func (s bitset) remove(token int32) { s[token>>6] &^= 1 << (token & 63) }
func (s bitset) has(token int) bool {
	return uint(token)/64 < uint(len(s)) && s[token/64]>>(token%64)&1 != 0
}

// NewVocabulary takes end tokens that are not negative. They may be past the tokenizer's own.
func NewVocabulary(t Tokenizer, endTokens []int) *Vocabulary {
	size := max(t.Vocabulary(), slices.Max(endTokens)+1)
	v := &Vocabulary{tokenizer: t, pieces: make([]string, size), longest: 1, cache: cache{limits: defaultLimits}}
	v.text, v.special, v.ends = v.newBitset(), v.newBitset(), v.newBitset()
	for _, token := range endTokens {
		v.ends.add(int32(token))
		v.endTokens = append(v.endTokens, int32(token))
	}
	var tokens []int32
	for id := range t.Vocabulary() {
		switch v.pieces[id] = string(t.TokenBytes(id)); {
		case v.ends.has(id):
		case t.IsControl(id):
			v.special.add(int32(id))
		case v.pieces[id] != "":
			v.text.add(int32(id))
			tokens, v.longest = append(tokens, int32(id)), max(v.longest, len(v.pieces[id]))
		}
	}
	slices.SortFunc(tokens, func(a, b int32) int { return strings.Compare(v.pieces[a], v.pieces[b]) })
	v.all, v.spellable = newTrie(tokens, v.pieces), v.findSpellable(tokens)
	for _, class := range sliceClasses {
		v.slices = append(v.slices, v.newSlice(class, tokens))
	}
	if i := slices.IndexFunc(tokens, func(token int32) bool { return v.pieces[token][0] == ' ' }); i >= 0 {
		v.trims = !strings.HasPrefix(t.Decode([]int{int(tokens[i])}), v.pieces[tokens[i]][:1])
	}
	return v
}

func (v *Vocabulary) newBitset() bitset { return make(bitset, (len(v.pieces)+63)/64) }

// findSpellable returns the characters that are a token, or each of whose bytes is one.
func (v *Vocabulary) findSpellable(tokens []int32) expr.Class {
	var alone [256]bool
	var ranges []rune
	for _, token := range tokens {
		piece := v.pieces[token]
		alone[piece[0]] = alone[piece[0]] || len(piece) == 1
		if char, size := utf8.DecodeRuneInString(piece); size == len(piece) && utf8.ValidString(piece) {
			ranges = append(ranges, char, char)
		}
	}
	if !slices.Contains(alone[:0xC0], false) && !slices.Contains(alone[0xC2:0xF5], false) {
		return nil
	}
	var encoded []byte
	for char := rune(utf8.RuneSelf); char <= utf8.MaxRune; char++ {
		encoded = utf8.AppendRune(encoded[:0], char)
		switch last := len(ranges) - 1; {
		case slices.ContainsFunc(encoded, func(b byte) bool { return !alone[b] }):
		case last > 0 && ranges[last] == char-1:
			ranges[last] = char
		default:
			ranges = append(ranges, char, char)
		}
	}
	return append(expr.Class{}, expr.NewClass(ranges...)...)
}

// dropsSpace reports whether decoding would drop a space that came after the prompt.
func (v *Vocabulary) dropsSpace(prompt []int) bool {
	return v.trims && !slices.ContainsFunc(prompt, v.text.has)
}
