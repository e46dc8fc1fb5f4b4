package matcher

import (
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// sliceClasses go from the widest. The first is what both a JSON string and the dot of a pattern take.
var sliceClasses = []expr.Class{
	expr.NewClass(' ', '!', '#', '[', ']', '~', 0xA0, 0x2027, 0x202A, utf8.MaxRune),
	expr.NewClass(' ', ' ', 'A', 'Z', 'a', 'z'),
	expr.NewClass('A', 'Z', 'a', 'z'),
	expr.NewClass('a', 'z'),
}

// A slice is the tokens that are whole characters of one class.
type slice struct {
	probe *expr.Probe
	// upTo has them by the most characters that they have. Its last has them all.
	upTo []bitset
	// long has those of over expr.SearchedReach characters, and others the rest of the vocabulary.
	long, others trie
}

// newSlice takes the tokens of text, sorted by their bytes.
func (v *Vocabulary) newSlice(class expr.Class, tokens []int32) *slice {
	var long, others []int32
	byLength := make([][]int32, 1)
	for _, token := range tokens {
		length := lengthIn(class, v.pieces[token])
		if length == 0 {
			others = append(others, token)
			continue
		} else if length > expr.SearchedReach {
			long = append(long, token)
		}
		for len(byLength) <= length {
			byLength = append(byLength, nil)
		}
		byLength[length] = append(byLength[length], token)
	}
	s := &slice{probe: expr.NewProbe(class), long: newTrie(long, v.pieces), others: newTrie(others, v.pieces)}
	set := v.newBitset()
	for _, tokens := range byLength {
		if len(tokens) > 0 {
			set = slices.Clone(set)
		}
		for _, token := range tokens {
			set.add(token)
		}
		s.upTo = append(s.upTo, set)
	}
	return s
}

// lengthIn counts the characters of a piece, or returns 0 unless all are whole and in the class.
func lengthIn(class expr.Class, piece string) (length int) {
	for _, char := range piece {
		if length++; !class.Has(char) {
			return 0
		}
	}
	if !utf8.ValidString(piece) {
		return 0
	}
	return length
}

func (s *slice) tokensUpTo(length int) bitset { return s.upTo[min(length, len(s.upTo)-1)] }
